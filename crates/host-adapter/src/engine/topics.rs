//! Waking those who wait for news of one session or call.

use std::{
    hash::Hash,
    sync::atomic::{AtomicUsize, Ordering},
};

use dashmap::DashMap;
use tokio::sync::watch;

/// Holds an entry only while someone listens.
pub(crate) struct Topics<K, V> {
    topics: DashMap<K, watch::Sender<V>>,
    listeners: AtomicUsize,
}

impl<K: Hash + Eq, V> Default for Topics<K, V> {
    fn default() -> Self {
        Self { topics: DashMap::new(), listeners: 0.into() }
    }
}

impl<K: Hash + Eq + Clone, V: Default + Clone> Topics<K, V> {
    /// Hears of everything that is published after this call.
    pub(crate) fn listen(&self, key: K) -> Listener<'_, K, V> {
        self.listeners.fetch_add(1, Ordering::SeqCst);
        let news = self.topics.entry(key.clone()).or_default().subscribe();
        Listener { topics: self, key, news: Some(news) }
    }

    pub(super) fn publish(&self, key: &K, news: V) {
        if self.listeners.load(Ordering::SeqCst) > 0
            && let Some(topic) = self.topics.get(key)
        {
            topic.send_replace(news);
        }
    }
}

pub(crate) struct Listener<'a, K: Hash + Eq, V> {
    topics: &'a Topics<K, V>,
    key: K,
    /// `None` only while it is being dropped.
    news: Option<watch::Receiver<V>>,
}

impl<K: Hash + Eq, V: Default + Clone> Listener<'_, K, V> {
    /// The latest news since the last call, when there is any.
    pub(crate) async fn next(&mut self) -> V {
        let Some(news) = &mut self.news else { return V::default() };
        let _ = news.changed().await;
        news.borrow_and_update().clone()
    }
}

impl<K: Hash + Eq, V> Drop for Listener<'_, K, V> {
    fn drop(&mut self) {
        self.news = None;
        self.topics.topics.remove_if(&self.key, |_, topic| topic.receiver_count() == 0);
        self.topics.listeners.fetch_sub(1, Ordering::SeqCst);
    }
}
