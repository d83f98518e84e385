use std::{assert_matches, fs, path::Path, sync::Arc};

use flowledger_ledger::{
    disk::{Folder, MemoryDisk, OsDisk},
    error::StoreError,
    ids::Seq,
    journal::{FileJournal, Journal, MemoryJournal, Reach, Records, conformance::check_journal},
};

const FIRST_FILE: &str = "journal/00000000000000000001.jsonl";

fn journal(dir: &Path) -> FileJournal {
    FileJournal::new(Folder::new(OsDisk, dir))
}

fn record(n: u64) -> Records {
    [format!(r#"{{"n":{n}}}"#)].into_iter().collect()
}

async fn write(journal: &impl Journal, count: u64) {
    let claim = journal.claim().await.unwrap();
    for tail in claim.tail.0..claim.tail.0 + count {
        journal.append(claim.epoch, Seq(tail), record(tail + 1)).await.unwrap();
    }
    journal.release(claim.epoch).await.unwrap();
}

async fn read(journal: &impl Journal, reach: Reach) -> Result<Vec<String>, StoreError> {
    let mut all = Vec::new();
    loop {
        let page = journal.read(Seq::ZERO.plus(all.len()), reach).await?;
        if page.records.is_empty() {
            return Ok(all);
        }
        all.extend(page.records.iter().map(|json| String::from_utf8(json.to_vec()).unwrap()));
    }
}

#[tokio::test]
async fn the_memory_journal_conforms() {
    let create = async || {
        let journal = MemoryJournal::default();
        move || journal.clone()
    };
    check_journal(create).await.unwrap();
}

#[tokio::test]
async fn the_file_journal_conforms_with_one_file_and_with_many() {
    for segment_bytes in [u64::MAX, 100_000, 1] {
        let create = async || {
            let dir = Arc::new(tempfile::tempdir().unwrap());
            move || FileJournal::with_segment_bytes(Folder::new(OsDisk, dir.path()), segment_bytes)
        };
        check_journal(create).await.unwrap();
    }
}

#[tokio::test]
async fn what_is_acknowledged_survives_a_power_cut() {
    let disk = MemoryDisk::default();
    let on = |disk| FileJournal::with_segment_bytes(Folder::new(disk, "/d"), 6000);
    let journal = on(disk.clone());
    let epoch = journal.claim().await.unwrap().epoch;
    for tail in 0..300 {
        journal.append(epoch, Seq(tail), record(tail + 1)).await.unwrap();
        let survivor = on(disk.after_power_cut());
        assert_eq!(read(&survivor, Reach::Written).await.unwrap().len() as u64, tail + 1);
        assert_eq!(survivor.claim().await.unwrap().tail, Seq(tail + 1));
    }
}

#[tokio::test]
async fn a_failed_append_leaves_nothing_behind() {
    let faults: [fn(&MemoryDisk); 2] = [|disk| disk.set_full(true), |disk| disk.fail_syncs(1)];
    for fault in faults {
        let disk = MemoryDisk::default();
        let journal = FileJournal::new(Folder::new(disk.clone(), "/d"));
        write(&journal, 3).await;
        let epoch = journal.claim().await.unwrap().epoch;
        fault(&disk);
        assert_matches!(journal.append(epoch, Seq(3), record(9)).await, Err(StoreError::Io { .. }));
        disk.set_full(false);
        assert!(journal.append(epoch, Seq(3), record(9)).await.is_err());
        write(&journal, 1).await;
        assert_eq!(
            read(&journal, Reach::Audited).await.unwrap()[2..],
            [r#"{"n":3}"#, r#"{"n":4}"#]
        );
    }
}

#[tokio::test]
async fn a_write_that_cannot_be_taken_back_has_an_unknown_outcome() {
    let disk = MemoryDisk::default();
    let journal = FileJournal::new(Folder::new(disk.clone(), "/d"));
    let epoch = journal.claim().await.unwrap().epoch;
    disk.fail_syncs(2);
    let result = journal.append(epoch, Seq::ZERO, record(1)).await;
    assert_matches!(result, Err(StoreError::OutcomeUnknown(_)));
}

#[tokio::test]
async fn a_torn_tail_is_set_aside_and_reported() {
    let dir = tempfile::tempdir().unwrap();
    write(&journal(dir.path()), 91).await;
    let path = dir.path().join(FIRST_FILE);
    let text = fs::read_to_string(&path).unwrap();
    let last = text.find(r#"{"v":2,"seq":91"#).unwrap();
    fs::write(&path, &text[..last + 30]).unwrap();

    let reader = journal(dir.path()).read(Seq(90), Reach::Written).await.unwrap();
    assert_eq!(reader.torn.unwrap().offset, last as u64);
    let claim = journal(dir.path()).claim().await.unwrap();
    assert_eq!((claim.tail, claim.torn.unwrap().file), (Seq(90), path));
    let files = fs::read_dir(dir.path().join("journal")).unwrap();
    let contents: Vec<_> = files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    assert!(contents.contains(&text[last..last + 30].into()));
}

#[tokio::test]
async fn followers_stop_at_what_is_known_to_be_synced() {
    let dir = tempfile::tempdir().unwrap();
    write(&journal(dir.path()), 5).await;
    let path = dir.path().join(FIRST_FILE);
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, &text[..text.rfind(r#"{"v""#).unwrap()]).unwrap();
    assert_eq!(read(&journal(dir.path()), Reach::Synced).await.unwrap().len(), 4);
    assert_eq!(read(&journal(dir.path()), Reach::Written).await.unwrap().len(), 5);
}

#[tokio::test]
async fn every_flipped_bit_is_found_and_none_changes_a_record() {
    let dir = tempfile::tempdir().unwrap();
    let journal = journal(dir.path());
    write(&journal, 3).await;
    let path = dir.path().join(FIRST_FILE);
    let (clean, records) =
        (fs::read(&path).unwrap(), read(&journal, Reach::Audited).await.unwrap());
    for offset in 0..clean.len() {
        let mut bytes = clean.clone();
        bytes[offset] ^= 1 << (offset % 8);
        fs::write(&path, &bytes).unwrap();
        match read(&journal, Reach::Written).await {
            Ok(found) => assert_eq!(found, records, "offset {offset}"),
            Err(error) => assert!(matches!(error, StoreError::Damaged(_)), "{error}"),
        }
        match read(&journal, Reach::Audited).await {
            Err(StoreError::Damaged(found)) => {
                assert!(found.file == path && found.offset <= offset as u64)
            }
            other => panic!("offset {offset}: {other:?}"),
        }
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[tokio::test]
async fn a_missing_line_or_file_is_damage() {
    let dir = tempfile::tempdir().unwrap();
    let journal = FileJournal::with_segment_bytes(Folder::new(OsDisk, dir.path()), 300);
    write(&journal, 30).await;
    let mut files: Vec<_> = fs::read_dir(dir.path().join("journal"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    files.sort();
    for file in &files[..files.len() - 1] {
        let text = fs::read_to_string(file).unwrap();
        fs::remove_file(file).unwrap();
        assert_matches!(read(&journal, Reach::Written).await, Err(StoreError::Damaged(_)));
        fs::write(file, text.split_once('\n').unwrap().1).unwrap();
        assert_matches!(read(&journal, Reach::Written).await, Err(StoreError::Damaged(_)));
        fs::write(file, text).unwrap();
    }
}

#[tokio::test]
async fn repair_keeps_the_damaged_bytes_and_salvages_the_rest() {
    let dir = tempfile::tempdir().unwrap();
    let journal = FileJournal::with_segment_bytes(Folder::new(OsDisk, dir.path()), 3000);
    write(&journal, 90).await;
    let mut expected = read(&journal, Reach::Written).await.unwrap();
    expected.remove(36);
    let path = dir.path().join(FIRST_FILE);
    let damaged = fs::read_to_string(&path).unwrap().replace(r#""n":37"#, r#""n":73"#);
    fs::write(&path, &damaged).unwrap();

    let found = journal.repair().await.unwrap();
    assert_eq!(found.len(), 1);
    let kept = found[0].problem.rsplit(' ').next().unwrap();
    assert_eq!(fs::read_to_string(dir.path().join("journal").join(kept)).unwrap(), damaged);
    assert_eq!(read(&journal, Reach::Audited).await.unwrap(), expected);
    assert_eq!(journal.claim().await.unwrap().tail, Seq(89));
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    write(&journal(dir.path()), 1).await;
    let body = r#"{"v":3,"anything":true"#;
    let line = format!("{body},\"crc\":\"{:08x}\"}}\n", crc32fast::hash(body.as_bytes()));
    let path = dir.path().join(FIRST_FILE);
    let text = fs::read_to_string(&path).unwrap().lines().next().unwrap().to_owned() + "\n" + &line;
    fs::write(&path, &text).unwrap();
    let claim = journal(dir.path()).claim().await;
    assert_matches!(claim, Err(StoreError::NewerFormat { version: 3, .. }));
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
}

#[tokio::test]
async fn the_end_of_a_journal_of_long_records_is_found_without_reading_its_start() {
    let dir = tempfile::tempdir().unwrap();
    let journal = journal(dir.path());
    let long = |n: u64| format!(r#"{{"n":{n},"text":"{}"}}"#, "x".repeat(20_000));
    let epoch = journal.claim().await.unwrap().epoch;
    journal.append(epoch, Seq::ZERO, (1..=40).map(long).collect()).await.unwrap();
    journal.release(epoch).await.unwrap();
    for after in 0..40 {
        let page = journal.read(Seq(after), Reach::Written).await.unwrap();
        assert_eq!(page.records.iter().next().unwrap(), long(after + 1).as_bytes());
    }

    // Only a read that goes through this byte can notice it.
    let mut bytes = fs::read(dir.path().join(FIRST_FILE)).unwrap();
    bytes[1_000] = b'y';
    fs::write(dir.path().join(FIRST_FILE), bytes).unwrap();
    assert!(journal.read(Seq::ZERO, Reach::Written).await.is_err());
    assert_eq!(journal.read(Seq(38), Reach::Written).await.unwrap().records.len(), 2);
}

#[tokio::test]
async fn no_crash_leaves_the_stored_tail_ahead_of_the_journal() {
    let open = |disk| FileJournal::in_ledger(&Folder::new(disk, "/ledger"), Path::new("board"));
    for operation_count in 0..60 {
        let disk = MemoryDisk::default();
        disk.fail_operations(operation_count..u64::MAX);
        let journal = open(disk.clone());
        let mut acknowledged_count = 0;
        if let Ok(claim) = journal.claim().await {
            while journal.append(claim.epoch, Seq(acknowledged_count), record(0)).await.is_ok() {
                acknowledged_count += 1;
            }
        }
        let torn = (0..20).map(|seed| disk.after_torn_power_cut(seed));
        for survivor in torn.chain([disk.after_kill(), disk.after_power_cut()]).map(open) {
            assert!(survivor.claim().await.unwrap().tail >= Seq(acknowledged_count));
            read(&survivor, Reach::Audited).await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_loss_of_a_last_file_is_damage_however_long_the_journals_path() {
    for dir in ["board".into(), "long%/".repeat(100) + "end"] {
        let root = Folder::new(MemoryDisk::default(), "/ledger");
        let journal = FileJournal::in_ledger(&root, Path::new(&dir));
        write(&journal, 1).await;
        root.join(&dir).remove(FIRST_FILE).unwrap();
        assert_matches!(read(&journal, Reach::Written).await, Err(StoreError::Damaged(_)));
        assert_matches!(journal.claim().await, Err(StoreError::Damaged(_)));
    }
}
