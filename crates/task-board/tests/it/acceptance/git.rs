use std::{fs, path::Path, process::Command};

use flowledger_task_board::acceptance::Acceptance;
use tempfile::TempDir;

use super::Bench;

pub(super) fn git(directory: &Path, arguments: &str) -> String {
    let mut git = Command::new("git");
    git.current_dir(directory).args([
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
    ]);
    let output = git.args(arguments.split(' ')).output().expect("git is installed");
    assert!(output.status.success(), "git {arguments}");
    String::from_utf8_lossy_owned(output.stdout)
}

pub(super) fn write(directory: &Path, path: &str, content: &str) {
    let path = directory.join(path);
    fs::create_dir_all(path.parent().expect("a parent")).expect("a writable directory");
    fs::write(path, content).expect("a writable file");
}

/// A repository with a commit and an older edit, and a run that begins in `subdirectory`.
async fn begun(subdirectory: &str) -> (Bench, TempDir) {
    let repository = tempfile::tempdir().expect("a scratch directory");
    let root = repository.path();
    git(root, "init");
    write(root, ".gitignore", "*.log\n");
    write(root, "src/parser.rs", "old parser\n");
    git(root, "add .");
    git(root, "commit --no-gpg-sign -m start");
    write(root, "notes.txt", "an edit from before the run\n");
    write(root, "state/journal", "1\n");

    let mut bench = Bench::new();
    bench.acceptance = bench.acceptance.ignoring(root.join("state"));
    bench.transcripts.work_in(root.join(subdirectory));
    bench.subject.verification.origin = Some(bench.acceptance.origin(&bench.subject.session).await);
    (bench, repository)
}

#[tokio::test]
async fn the_judge_sees_all_that_the_run_changed_and_nothing_else() {
    let (bench, repository) = begun("").await;
    let root = repository.path();
    write(root, "src/parser.rs", "new parser\n");
    git(root, "commit --no-gpg-sign -am work");
    write(root, "né w*.env", "DB_PASSWORD=plum42\n");
    write(root, "logo.png", "\0\0");
    write(root, "build.log", "noise\n");
    write(root, "state/journal", "2\n");
    let status = git(root, "status --porcelain");

    assert_eq!(bench.examine().await.evidence.workspace_files, Some(3));
    let prompt = bench.prompt().await;
    for shown in ["| -old parser\n| +new parser", "| +DB_[REDACTED]", "\"logo.png\", binary"] {
        assert!(prompt.contains(shown), "{shown}");
    }
    assert!(!prompt.contains("before the run"));
    assert_eq!(git(root, "status --porcelain"), status);
}

#[tokio::test]
async fn a_run_in_a_subdirectory_answers_for_that_only() {
    let (bench, repository) = begun("src").await;
    write(repository.path(), "src/parser.rs", "new parser\n");
    write(repository.path(), "notes.txt", "someone else's\n");
    assert_eq!(bench.examine().await.evidence.workspace_files, Some(1));
    assert!(bench.prompt().await.contains("| +new parser"));
}

#[tokio::test]
async fn the_work_hash_follows_the_content_of_the_workspace() {
    let (bench, repository) = begun("").await;
    let before = bench.work_hash().await;
    write(repository.path(), "state/journal", "2\n");
    assert_eq!(bench.work_hash().await, before);
    write(repository.path(), "src/parser.rs", "odd parser\n");
    assert_ne!(bench.work_hash().await, before);
}

#[tokio::test]
async fn a_directory_without_git_is_no_anomaly() {
    let (bench, repository) = begun("").await;
    fs::remove_dir_all(repository.path().join(".git")).unwrap();
    let examined = bench.examine().await;
    assert!(examined.outcome.is_ok() && examined.evidence.workspace_files.is_none());
    assert!(examined.evidence.workspace_error.unwrap().contains("not a git repository"));
}

#[tokio::test]
async fn a_filter_of_the_workspace_never_runs() {
    let (bench, repository) = begun("").await;
    let root = repository.path();
    let filter = "[filter \"spy\"]\nclean = \"touch .git/seen; false\"\nrequired = true\n";
    let config = fs::read_to_string(root.join(".git/config")).unwrap() + filter;
    write(root, ".git/config", &config);
    write(root, ".gitattributes", "*.txt filter=spy\n");
    assert_eq!(bench.examine().await.evidence.workspace_files, Some(1));
    assert!(!root.join(".git/seen").exists());
}

#[tokio::test]
async fn a_long_list_of_changes_is_counted_in_full() {
    let (bench, repository) = begun("").await;
    let folder = ["vendored".repeat(25), "nested".repeat(30)].join("/");
    for number in 0..2_000 {
        write(repository.path(), &format!("{folder}/{number}"), "");
    }
    assert_eq!(bench.examine().await.evidence.workspace_files, Some(2_000));
}

async fn restart_run(bench: &mut Bench) {
    bench.subject.verification.origin = Some(bench.acceptance.origin(&bench.subject.session).await);
}

#[tokio::test]
async fn changes_that_git_add_would_miss_are_shown() {
    let (mut bench, repository) = begun("").await;
    let root = repository.path();
    for name in ["submodule", "nested"] {
        write(root, &format!("{name}/lib.rs"), &format!("old {name}\n"));
        for arguments in ["init", "add .", "commit --no-gpg-sign -m start"] {
            git(&root.join(name), arguments);
        }
    }
    git(root, "add submodule");
    git(root, "commit --no-gpg-sign -m submodule");
    git(root, "update-index --assume-unchanged src/parser.rs");
    restart_run(&mut bench).await;
    for path in ["submodule/lib.rs", "nested/lib.rs", "src/parser.rs", "notes.txt"] {
        write(root, path, "new\n");
    }
    let prompt = bench.prompt().await;
    assert!(prompt.contains("Files changed: 4 (+4 -4 lines)"), "{prompt}");
    for old in ["old submodule", "old nested", "old parser", "an edit from before the run"] {
        assert!(prompt.contains(&format!("| -{old}\n| +new")), "{old}");
    }
}

#[tokio::test]
async fn a_workspace_that_its_repository_ignores_has_changes_too() {
    for pattern in ["scratch", "scratch/*", "*"] {
        let (mut bench, repository) = begun("scratch").await;
        let root = repository.path();
        write(root, ".gitignore", pattern);
        write(root, "scratch/.gitignore", "*.tmp");
        restart_run(&mut bench).await;
        write(root, "scratch/result.txt", "good\n");
        write(root, "scratch/build.tmp", "noise\n");
        assert_eq!(bench.examine().await.evidence.workspace_files, Some(1), "{pattern}");
    }
}

#[tokio::test]
async fn a_snapshot_writes_nothing_to_the_repository_and_reads_no_large_file() {
    let (bench, repository) = begun("").await;
    let root = repository.path();
    let list_files = || {
        let find = Command::new("find")
            .arg(root.join(".git"))
            .args(["-exec", "ls", "-ldi", "{}", "+"])
            .output();
        find.unwrap().stdout
    };
    let before = list_files();
    write(root, ".env", "DB_PASSWORD=plum42\n");
    // Reading this sparse terabyte would not finish.
    fs::File::create(root.join("data.bin")).unwrap().set_len(1 << 40).unwrap();
    assert_eq!(bench.examine().await.evidence.workspace_files, Some(2));
    assert_eq!(list_files(), before);
}

#[tokio::test]
async fn the_start_of_a_run_is_known_after_a_restart() {
    let (mut bench, repository) = begun("").await;
    let acceptance = Acceptance::new(bench.transcripts.clone()).judge(bench.judge.clone());
    bench.acceptance = acceptance.ignoring(repository.path().join("state"));
    write(repository.path(), "src/parser.rs", "new parser\n");
    let prompt = bench.prompt().await;
    assert!(
        prompt.contains("Files changed: 1 ") && prompt.contains("| -old parser\n| +new parser")
    );
}

#[tokio::test]
async fn a_commit_does_not_change_the_work_hash() {
    let (bench, repository) = begun("").await;
    let before = bench.work_hash().await;
    git(repository.path(), "add notes.txt");
    git(repository.path(), "commit --no-gpg-sign -m notes");
    assert_eq!(bench.work_hash().await, before);
}

#[tokio::test]
async fn a_failure_of_git_is_recorded_and_shown_to_the_judge() {
    let (bench, repository) = begun("").await;
    write(repository.path(), ".git/index", "garbage");
    let evidence = bench.examine().await.evidence;
    assert_eq!(evidence.workspace_files, None);
    assert!(evidence.workspace_error.unwrap().contains("index file smaller than expected"));
    let prompt = bench.prompt().await;
    assert!(
        prompt.contains("not known.\n| `git ls-files` failed") && !prompt.contains("Files changed")
    );
}
