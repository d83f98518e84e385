//! Waking followers. A notification only says to look; the tail in the table is the truth.

use std::{future::poll_fn, time::Duration};

use tokio::{
    sync::broadcast,
    task::AbortHandle,
    time::{sleep, timeout},
};
use tokio_postgres::AsyncMessage;

use super::{journal::Stream, read, url::Target};
use crate::{
    error::StoreError,
    ids::{Seq, digest},
};

/// The longest that a follower sleeps if no notification comes.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The one connection that listens for a database's followers. Dropping it ends the connection.
pub(super) struct News {
    /// The topic of a journal that has grown, or `None` when any may have.
    heard: broadcast::Sender<Option<String>>,
    listener: AbortHandle,
}

impl Drop for News {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

/// A payload is short, and any role can listen to it.
fn topic(stream: &Stream) -> String {
    format!("{:032x}", digest([&stream.name]))
}

pub(super) async fn announce(stream: &Stream) -> Result<(), StoreError> {
    stream.database.query("SELECT pg_notify('flowledger', $1)", &[&topic(stream)]).await.map(drop)
}

/// It outlasts an outage, so that a follower goes on by itself afterwards.
pub(super) async fn wait_for_more(stream: Stream, after: Seq) -> Result<(), StoreError> {
    let database = &stream.database;
    let news = database.news.get_or_init(|| {
        let heard = broadcast::Sender::new(256);
        let listener = tokio::spawn(listen(database.target.clone(), heard.clone())).abort_handle();
        News { heard, listener }
    });
    let (mut heard, topic, mut has_warned) = (news.heard.subscribe(), topic(&stream), false);
    loop {
        match has_grown(&stream, after).await {
            Ok(true) => return Ok(()),
            Ok(false) => has_warned = false,
            Err(error) if !error.can_pass() => return Err(error),
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!("still following: {error}")
            }
            Err(_) => {}
        }
        let ours =
            async { while matches!(heard.recv().await, Ok(Some(other)) if other != topic) {} };
        let _ = timeout(POLL_INTERVAL, ours).await;
    }
}

async fn has_grown(Stream { database, name }: &Stream, after: Seq) -> Result<bool, StoreError> {
    let grown = "SELECT FROM flowledger.streams WHERE name = $1 AND tail > $2";
    Ok(database.has_schema().await?
        && !database.query(grown, &[name, &read::column(after)]).await?.is_empty())
}

async fn listen(target: Target, heard: broadcast::Sender<Option<String>>) {
    loop {
        if let Ok(Ok((client, mut connection))) =
            timeout(target.timeout, target.config.connect(target.tls.clone())).await
        {
            let subscribe = async {
                let listening = client.batch_execute("LISTEN flowledger").await;
                listening.map(|()| heard.send(None))
            };
            let relay = async {
                while let Some(Ok(message)) =
                    poll_fn(|context| connection.poll_message(context)).await
                {
                    if let AsyncMessage::Notification(notification) = message {
                        let _ = heard.send(Some(notification.payload().to_owned()));
                    }
                }
                drop(connection);
            };
            let _ = tokio::join!(subscribe, relay);
        }
        sleep(POLL_INTERVAL).await;
    }
}
