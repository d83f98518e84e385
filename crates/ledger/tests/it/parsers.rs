//! Properties of the parsers of lines, journals and Assignment headers.

use std::fs;

use flowledger_ledger::{
    disk::{Folder, MemoryDisk, OsDisk},
    error::StoreError,
    ids::Seq,
    input::{self, Lines},
    journal::{FileJournal, Journal, Reach},
    signal::Assignment,
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::json;

const JOURNAL_FILE: &str = "00000000000000000001.jsonl";

/// Text that resembles the framing of a journal line or a record.
fn tricky_text() -> impl Strategy<Value = String> {
    let pieces = [r#"{"v":1"#, r#","seq":2"#, r#","crc":"00000000"}"#, "\n", "\\", "{", "é🧱", " "];
    vec(select(pieces.to_vec()), 0..6).prop_map(|pieces| pieces.concat())
}

fn record() -> impl Strategy<Value = String> {
    (tricky_text(), any::<i16>()).prop_map(|(text, number)| {
        json!({"inner": {"list": [{"text": text}, number], "text": text}, "last": true}).to_string()
    })
}

/// Each line's offset, number and text, from bytes that come `chunk` at a time.
fn split(mut lines: Lines, bytes: &[u8], chunk: usize) -> Vec<(u64, u64, String)> {
    let mut found = Vec::new();
    for bytes in bytes.chunks(chunk).chain([&[][..]]) {
        lines.push(bytes);
        while let Some(line) = lines.next_line() {
            found.push((line.offset, line.number, line.text.to_owned()));
        }
    }
    found
}

fn run<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

/// The file of a journal that was given `records`, one to a write, and was then released.
fn written(records: &[String]) -> Vec<u8> {
    let folder = Folder::new(MemoryDisk::default(), "/d");
    let journal = FileJournal::new(folder.clone());
    run(async {
        let epoch = journal.claim().await.unwrap().epoch;
        for (tail, record) in (0..).zip(records) {
            journal.append(epoch, Seq(tail), [record.clone()].into_iter().collect()).await.unwrap();
        }
        journal.release(epoch).await.unwrap();
    });
    folder.join("journal").read(JOURNAL_FILE).unwrap().unwrap()
}

/// The records in such a file, and whether a torn tail was reported.
fn read(file: &[u8]) -> Result<(Vec<String>, bool), StoreError> {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("journal")).unwrap();
    fs::write(dir.path().join("journal").join(JOURNAL_FILE), file).unwrap();
    let journal = FileJournal::new(Folder::new(OsDisk, dir.path()));
    let (mut all, mut is_torn) = (Vec::new(), false);
    loop {
        let page = run(async { journal.read(Seq::ZERO.plus(all.len()), Reach::Written).await })?;
        is_torn |= page.torn.is_some();
        if page.records.is_empty() {
            return Ok((all, is_torn));
        }
        all.extend(page.records.iter().map(|json| String::from_utf8_lossy(json).into_owned()));
    }
}

fn field(name: &'static str) -> impl Strategy<Value = (String, String)> {
    let styles = ("( {0,2}[-*] )?", "(\\*\\*)?", " ?: {0,2}", "`?", "[a-mé][a-zé0-9-]{0,8}");
    styles.prop_map(move |(bullet, bold, colon, tick, value)| {
        (format!("{bullet}{bold}{name}{bold}{colon}{tick}{value}{tick}"), value)
    })
}

fn prompt_like_text() -> impl Strategy<Value = String> {
    let pieces = "# |## |Task |7|---|**|- |Execute as|Task category|Plan Path|plan_id|Enforcement|\
                  Assignment|: |hard|`|@|/|é|\n|\r\n|\u{feff}";
    vec(select(Vec::from_iter(pieces.split('|'))), 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn lines_are_the_same_in_any_encoding_and_however_the_bytes_come(
        text in "(a|é|🧱| |\n|\r|\r\n){0,30}",
        encoding in 0..4,
        chunk in 1..9_usize,
    ) {
        let marked = format!("\u{feff}{text}");
        let bytes: Vec<u8> = match encoding {
            0 => text.clone().into(),
            1 => marked.into(),
            2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        let plain = text.replace("\r\n", "\n").replace('\r', "\n");
        let expected = (1..).zip(plain.lines().map(str::trim_end)).filter(|(_, it)| !it.is_empty());
        let found = split(Lines::default(), &bytes, chunk);
        let numbered = Vec::from_iter(found.iter().map(|(_, number, text)| (*number, &**text)));
        prop_assert_eq!(&numbered, &Vec::from_iter(expected));
        prop_assert!(input::lines(&input::decode(&bytes).unwrap()).eq(numbered.iter().map(|it| it.1)));
        for (place, (offset, number, _)) in found.iter().enumerate() {
            prop_assert_eq!(&split(Lines::after(*offset, number - 1), &bytes, chunk), &found[place..]);
        }
    }

    #[test]
    fn bytes_that_are_no_text_spoil_only_their_own_line(junk in vec(any::<u8>(), 0..20)) {
        let found = split(Lines::default(), &[b"first\n", &junk[..], b"\nlast"].concat(), 3);
        prop_assert_eq!([&found[0].2, &found[found.len() - 1].2], ["first", "last"]);
    }

    #[test]
    fn a_record_after_a_torn_one_is_found_and_nothing_else_is(
        torn in record(),
        next in record(),
        cut in any::<Index>(),
    ) {
        let torn = &torn[..torn.ceil_char_boundary(1 + cut.index(torn.len() - 1))];
        let whole = |line: &str| {
            Vec::from_iter(input::records(line).filter(|it| input::is_json(it)).map(str::to_owned))
        };
        prop_assert_eq!(whole(torn), [""; 0]);
        // Where a value is due, the next record cannot be told from a nested one.
        let line = format!("{torn}{next}");
        let is_nested = serde_json::from_str::<serde_json::Value>(&line).is_err_and(|it| it.is_eof());
        prop_assert_eq!(whole(&line), Vec::from_iter((!is_nested).then_some(next)));
    }

    #[test]
    fn a_journal_that_is_cut_anywhere_keeps_its_whole_lines(
        records in vec(record(), 1..5),
        cut in any::<Index>(),
    ) {
        let file = written(&records);
        prop_assert_eq!(read(&file).unwrap(), (records.clone(), false));
        let kept = &file[..cut.index(file.trim_ascii_end().len())];
        let lines = kept.iter().filter(|byte| **byte == b'\n').count();
        prop_assert_eq!(read(kept).unwrap().0, &records[..lines.min(records.len())]);
    }

    #[test]
    fn a_changed_byte_in_a_journal_is_never_a_changed_or_a_quietly_missing_record(
        records in vec(record(), 1..5),
        place in any::<Index>(),
        change in 1..=u8::MAX,
    ) {
        let mut file = written(&records);
        let place = place.index(file.trim_ascii_end().len());
        file[place] ^= change;
        match read(&file) {
            Ok((found, is_torn)) => {
                prop_assert!(records.starts_with(&found) && (is_torn || found == records));
            }
            Err(error) => prop_assert!(error.to_string().contains(JOURNAL_FILE), "{error}"),
        }
    }

    #[test]
    fn a_header_says_the_same_in_any_style_and_order_and_its_body_adds_nothing(
        fields in (field("Execute as"), field("Task category"), field("plan_id")),
        order in Just([0, 1, 2]).prop_shuffle(),
        newline in "\r?\n",
        task in 0..999_u32,
        body in prompt_like_text(),
    ) {
        let fields = <[_; 3]>::from(fields);
        let header = order.map(|place: usize| &*fields[place].0).join(&newline);
        let prompt = format!("{header}{newline}## Task {task}{newline}{body}");
        let [role, category, plan] = fields.map(|(_, value)| value);
        let expected = Assignment {
            role: role.as_str().into(),
            plan_id: Some(plan.into()),
            task_id: Some(format!("T{task}").into()),
            task_category: Some(category.into()),
            hard: false,
        };
        prop_assert_eq!(Assignment::parse(&prompt), Some(expected));
    }

    #[test]
    fn a_header_gives_only_words_of_its_prompt(prompt in prompt_like_text()) {
        let Assignment { role, plan_id, task_category, hard, .. } =
            Assignment::parse(&prompt).unwrap_or_default();
        let words = [plan_id.as_deref(), task_category.as_deref(), Some(role.as_str())];
        for word in words.into_iter().flatten().chain(hard.then_some("Enforcement")) {
            prop_assert!(prompt.contains(word) && !word.contains('\n'));
        }
    }
}
