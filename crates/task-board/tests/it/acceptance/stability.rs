//! A pass covers the content that the checks read.

use std::fs;

use flowledger_task_board::{
    Status,
    acceptance::{DenialCode, scripted::grades},
};
use serde_json::json;
use tempfile::TempDir;

use super::{
    git::{git, write},
    world::World,
};

struct Fixture {
    world: World,
    /// Holds the repository `work`, and the file `runs` with a byte for each run of the check.
    root: TempDir,
}

impl Fixture {
    /// The check can read the number of its run from `$RUN`.
    async fn start(check: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let workspace = root.path().join("work");
        write(&workspace, ".gitignore", "ignored\n");
        for path in ["result", "ignored/result", "nested/result", "../linked/result"] {
            write(&workspace, path, "good");
        }
        std::os::unix::fs::symlink("../linked", workspace.join("link")).unwrap();
        git(&workspace, "init");
        git(&workspace.join("nested"), "init");
        let world = World::new().await;
        world.transcripts.work_in(&workspace);
        let check = format!("echo >> ../runs; RUN=$(($(wc -c < ../runs))); {check}");
        world.create("oak", json!({"acceptance": {"checks": [{"shell": check}]}})).await;
        world.ask("run").await.unwrap();
        world.wait_until_launched().await;
        Self { world, root }
    }

    fn write(&self, path: &str, content: &str) {
        write(&self.root.path().join("work"), path, content);
    }

    async fn finish(&self) -> Status {
        self.world.complete().await;
        self.world.settled().await
    }

    fn count_runs(&self) -> usize {
        fs::read(self.root.path().join("runs")).unwrap().len()
    }
}

const PATHS: [&str; 4] = ["result", "ignored/result", "nested/result", "link/result"];

#[tokio::test]
async fn a_change_during_the_checks_is_checked() {
    for path in PATHS {
        // The second write keeps the size and the modification time.
        for change in
            ["printf bad > $P", "touch -r $P ../t; printf evil > $P; touch -r ../t $P", "rm $P"]
        {
            let fixture =
                Fixture::start(&format!("P={path}; grep -q good $P && {{ {change}; }}")).await;
            assert_eq!(fixture.world.claim().await.code(), Some(DenialCode::Rejected), "{path}");
        }
    }
}

#[tokio::test]
async fn a_change_during_the_second_run_is_checked_too() {
    let check = "grep -q good result && case $RUN in 1) echo good;; *) echo bad;; esac > result";
    let fixture = Fixture::start(check).await;
    assert_eq!(fixture.world.claim().await.code(), Some(DenialCode::Rejected));
}

#[tokio::test]
async fn a_file_that_exists_only_during_the_first_run_gives_no_pass() {
    let fixture = Fixture::start("[ $RUN = 1 ] && touch proof; test -f proof && rm proof").await;
    assert_eq!(fixture.world.claim().await.code(), Some(DenialCode::Rejected));
}

#[tokio::test]
async fn a_change_after_the_pass_is_checked() {
    for path in PATHS {
        let fixture = Fixture::start(&format!("grep -q good {path}")).await;
        assert!(fixture.world.claim().await.is_allowed());
        fixture.write(path, "bad");
        assert_eq!(fixture.finish().await, Status::Failed, "{path}");
    }
}

#[tokio::test]
async fn a_change_during_the_last_judging_is_checked() {
    let fixture = Fixture::start("grep -q good result").await;
    assert!(fixture.world.claim().await.is_allowed());
    fixture.write("result", "still good");
    let result = fixture.root.path().join("work/result");
    fixture.world.judge.answers(move |prompt| {
        fs::write(&result, "bad").unwrap();
        Ok(grades(prompt, 'A', 'T'))
    });
    assert_eq!(fixture.finish().await, Status::Failed);
}

#[tokio::test]
async fn the_output_of_a_check_costs_no_attempt() {
    for (check, run_count) in [
        ("true", 1),
        ("test -e Cargo.lock || echo v1 > Cargo.lock", 2),
        ("echo same > report.xml; echo same > ignored/app", 2),
        ("rm -rf out; mkdir out; echo built > out/app", 2),
        ("echo $RUN >> test.log; echo $RUN > ignored/stamp", 3),
        ("mkdir tmp-$RUN; echo $RUN > tmp-$RUN/log; echo > .coverage.$RUN", 3),
    ] {
        let fixture = Fixture::start(check).await;
        assert!(fixture.world.claim().await.is_allowed(), "{check}");
        assert_eq!(fixture.finish().await, Status::Done, "{check}");
        let attempt_count = fixture.world.record().await.attempts.len();
        assert_eq!((attempt_count, fixture.count_runs()), (1, run_count), "{check}");
    }
}

#[tokio::test]
async fn a_harmless_change_to_an_ignored_file_costs_no_attempt() {
    let fixture = Fixture::start("grep -q good result").await;
    assert!(fixture.world.claim().await.is_allowed());
    fixture.write("ignored/cache", "new");
    assert_eq!(fixture.finish().await, Status::Done);
    assert_eq!((fixture.world.record().await.attempts.len(), fixture.count_runs()), (1, 2));
}

#[tokio::test]
async fn a_workspace_that_keeps_changing_is_an_anomaly() {
    let check = "case $RUN in 1|3) echo $RUN > result;; *) echo $RUN > nested/result;; esac";
    let denial = Fixture::start(check).await.world.claim().await.denial.unwrap();
    assert_eq!(denial.code, DenialCode::Anomaly);
    assert!(denial.message.contains("each of 4 runs of the checks, last at nested/result"));
}
