//! Log files on a real disk, imported into a real ledger.

mod claude_code;
mod codex_and_dsh;
mod files;
mod lineage;
mod opencode;

use std::{
    fs::{self, OpenOptions},
    io::Write,
    path::PathBuf,
};

use flowledger::{
    Filter, Flow, Storage,
    import::{Importer, Summary, Update},
};
use serde_json::Value;
use tempfile::TempDir;

struct Logs {
    dir: TempDir,
    flow: Flow,
    problems: Vec<String>,
}

fn jsonl(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

impl Logs {
    /// With no silence timeout, so that the age of a fixture does not matter.
    async fn new() -> Self {
        let flow = Flow::builder(Storage::memory()).silence_limit(None).open().await.unwrap();
        Self { dir: TempDir::new().unwrap(), flow, problems: Vec::new() }
    }

    fn path(&self, name: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let file = OpenOptions::new().create(true).append(true).open(self.path(name));
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    /// With an importer of its own, so that only what was saved carries over.
    async fn import(&mut self) -> Summary {
        self.import_with(|_| ()).await
    }

    async fn import_with(&mut self, prepare: fn(&mut Importer)) -> Summary {
        let mut importer = Importer::open(&self.flow).await.unwrap();
        prepare(&mut importer);
        let root = self.dir.path().canonicalize().unwrap();
        let prefix = format!("{}{}", root.display(), std::path::MAIN_SEPARATOR);
        self.problems.clear();
        let note = |update: Update<'_>| {
            if let Update::Problem(problem) = update {
                self.problems.push(problem.to_string().replace(&prefix, ""));
            }
        };
        let summary = importer.import(&[root], note).await.unwrap();
        importer.close().await.unwrap();
        summary
    }

    /// `session/call status child`, sorted.
    async fn dispatches(&self) -> Vec<String> {
        let all = self.flow.dispatches(Filter::all()).await.unwrap();
        let mut lines = Vec::from_iter(all.iter().map(|it| {
            let child = it.child_id.as_ref().map_or("-", |child| child.as_str());
            format!("{}/{} {} {child}", it.session, it.call_id, it.status)
        }));
        lines.sort();
        lines
    }

    /// Also checks that reading everything again changes nothing.
    async fn check(&mut self, expected: &[&str]) {
        self.import().await;
        assert_eq!(self.problems, [""; 0]);
        assert_eq!(self.dispatches().await, expected);
        let before = self.flow.dispatches(Filter::all()).await.unwrap();
        self.import_with(Importer::rewind).await;
        assert_eq!(self.flow.dispatches(Filter::all()).await.unwrap(), before);
    }
}
