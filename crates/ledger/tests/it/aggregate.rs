use std::{assert_matches, collections::BTreeMap, fs, path::Path};

use flowledger_ledger::{
    disk::MemoryDisk,
    error::StoreError,
    history::{History, Table},
    storage::{Place, Storage},
    store::{self, Aggregate, Loaded, Origin, Projection, Stamp},
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

const VALUES: Table<String> = Table::new(1);

#[derive(Default, Serialize, Deserialize)]
struct Puts(u64);

impl Projection for Puts {
    type Event = (u64, String);
    const LAYOUT: u32 = 1;

    fn apply(
        &mut self,
        _: Stamp,
        put: &Self::Event,
        history: &mut History,
    ) -> Result<(), StoreError> {
        self.0 += 1;
        history.put(&VALUES, put.0.into(), &put.1)
    }
}

fn place(dir: &Path) -> Place {
    Storage::directory(dir).place("log")
}

fn values(history: &History) -> Result<Vec<String>, StoreError> {
    history.scan(&VALUES, 0..=u128::MAX).collect()
}

/// Each round is a writer of its own, so each leaves a run. Keys recur across rounds.
async fn fill(place: &Place, rounds: u64) -> BTreeMap<u64, String> {
    let mut model = BTreeMap::new();
    for round in 0..rounds {
        let mut log = Aggregate::<Puts>::open(place.clone()).await.unwrap();
        for n in round * 150..(round + 1) * 150 {
            let put = (n * 7919 % 1009 * 2, format!("{n:0>60}"));
            log.commit(Timestamp::default(), std::slice::from_ref(&put)).await.unwrap();
            model.insert(put.0, put.1);
        }
        log.close().await.unwrap();
    }
    model
}

#[tokio::test]
async fn history_gives_the_newest_value_across_merged_runs() {
    let place = Storage::memory().place("log");
    let model = fill(&place, 22).await;
    // Two runs of eight rounds each, six of one, and the snapshot.
    assert_eq!(place.folder.join("index").list().unwrap().len(), 2 + 6 + 1);
    for origin in [Origin::Snapshot, Origin::Journal] {
        let store = Loaded::<Puts>::read_only(&place, origin).await.unwrap().store;
        assert_eq!(store.state.0, 22 * 150);
        for key in 0..2100 {
            assert_eq!(store.history.get(&VALUES, key.into()).unwrap().as_ref(), model.get(&key));
        }
        let scanned: Vec<_> = store.history.scan(&VALUES, 501..=1400).map(Result::unwrap).collect();
        assert!(scanned.iter().eq(model.range(501..=1400).map(|(_, value)| value)));
    }
}

#[tokio::test]
async fn one_large_commit_is_not_left_for_every_opening_to_replay() {
    for (puts, files) in [(10, 0), (1000, 2)] {
        let place = Storage::memory().place("log");
        let mut log = Aggregate::<Puts>::open(place.clone()).await.unwrap();
        let events: Vec<_> = (0..puts).map(|key| (key, String::new())).collect();
        log.commit(Timestamp::default(), &events).await.unwrap();
        log.close().await.unwrap();
        assert_eq!(place.folder.join("index").list().unwrap().len(), files);
    }
}

#[tokio::test]
async fn damaged_derived_files_are_reported_and_change_no_answer() {
    let dir = tempfile::tempdir().unwrap();
    let place = place(dir.path());
    let expected: Vec<_> = fill(&place, 2).await.into_values().collect();
    for file in fs::read_dir(dir.path().join("log/index")).unwrap() {
        let path = file.unwrap().path();
        let clean = fs::read(&path).unwrap();
        for offset in (0..clean.len()).step_by(clean.len() / 25).chain([clean.len() - 1]) {
            let mut bytes = clean.clone();
            bytes[offset] ^= 1 << (offset % 8);
            fs::write(&path, bytes).unwrap();
            let mut loaded = Loaded::<Puts>::read_only(&place, Origin::Snapshot).await.unwrap();
            assert_eq!(
                loaded.query(&place, |store| values(&store.history)).await.unwrap(),
                expected
            );
            assert_eq!(store::audit::<Puts>(&place).await.unwrap().damage[0].file, path);
        }
        fs::write(&path, clean).unwrap();
    }
    assert_eq!(store::audit::<Puts>(&place).await.unwrap().damage, []);
}

#[tokio::test]
async fn a_journal_is_audited_without_knowing_its_events() {
    let dir = tempfile::tempdir().unwrap();
    let place = place(dir.path());
    fill(&place, 1).await;
    let sound = store::audit_unread(&place).await.unwrap();
    assert_eq!((sound.commits, sound.damage), (150, vec![]));

    let path =
        fs::read_dir(dir.path().join("log/journal")).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&path).unwrap();
    bytes[200] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert_eq!(store::audit_unread(&place).await.unwrap().damage[0].file, path);

    fs::remove_file(&path).unwrap();
    let loss = &store::audit_unread(&place).await.unwrap().damage[0];
    assert!(loss.problem.contains("record 150 was synced"), "{loss}");
}

#[tokio::test]
async fn a_writer_replaces_a_damaged_index() {
    let dir = tempfile::tempdir().unwrap();
    let place = place(dir.path());
    let expected: Vec<_> = fill(&place, 1).await.into_values().collect();
    fs::write(dir.path().join("log/index/150.run"), "gone").unwrap();
    let mut log = Aggregate::<Puts>::open(place.clone()).await.unwrap();
    assert_eq!(log.query(|_, history| values(history)).await.unwrap(), expected);
    log.close().await.unwrap();
    assert_eq!(store::audit::<Puts>(&place).await.unwrap().damage, []);
}

#[tokio::test]
async fn a_journal_that_ends_before_its_snapshot_is_damaged_until_repaired() {
    let dir = tempfile::tempdir().unwrap();
    let place = place(dir.path());
    fill(&place, 1).await;
    let path = dir.path().join("log/journal/00000000000000000001.jsonl");
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, text.split_inclusive('\n').take(100).collect::<String>()).unwrap();
    let opened = Aggregate::<Puts>::open(place.clone()).await;
    assert_matches!(opened.err(), Some(StoreError::Damaged(_)));
    store::repair(&place).await.unwrap();
    assert_eq!(Aggregate::<Puts>::open(place).await.unwrap().state().0, 100);
}

#[tokio::test]
async fn a_full_disk_fails_one_commit_and_applies_nothing() {
    let disk = MemoryDisk::default();
    let place = Storage::on_disk(disk.clone(), "/d").place("log");
    let mut log = Aggregate::<Puts>::open(place).await.unwrap();
    let put = |key: u64| [(key, key.to_string())];
    log.commit(Timestamp::default(), &put(1)).await.unwrap();
    disk.set_full(true);
    assert!(log.commit(Timestamp::default(), &put(2)).await.is_err());
    disk.set_full(false);
    log.commit(Timestamp::default(), &put(3)).await.unwrap();
    assert_eq!(values(log.history()).unwrap(), ["1", "3"]);
}
