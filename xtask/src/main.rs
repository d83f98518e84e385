//! `cargo xtask`

use std::process::ExitCode;

const USAGE: &str = "\
usage: cargo xtask TASK

  ci                      formatting, tidy, clippy, features, tests, examples, rustdoc, 200 seeds
  tidy                    the rules of ARCHITECTURE.md that a compiler does not check
  features                each cargo feature alone
  pin [answers]           write this version's pinned store anew, or only what the stores answer
  live agent              cards on a real OpenCode, from npm, against a scripted model
  live page               the web page in headless Chromium; screenshots go to target/live/page
  live postgres           the PostgreSQL back end, on throwaway servers
  sim [--first-seed N] [--seeds N] [--trace]
                          the crash simulator; 1000 seeds from 0 by default
  bench [--json] [NAME…]  benchmarks against their baselines; NAME is `durable/64` or `durable`";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let outcome = match args[..] {
        ["ci"] => xtask::ci(),
        ["tidy"] => xtask::tidy::run(),
        ["features"] => xtask::features::run(),
        ["pin"] => xtask::pin(true),
        ["pin", "answers"] => xtask::pin(false),
        ["live", "postgres"] => xtask::live::postgres(),
        ["sim", ref options @ ..] => xtask::sim(options),
        ["bench", ref options @ ..] => xtask::bench(options),
        ["live", "agent"] => xtask::live::agent::run_isolated(),
        ["live", "agent-cases", flowledger, opencode] => {
            xtask::live::agent::cases(flowledger.as_ref(), opencode.as_ref())
        }
        ["live", "page"] => xtask::live::page::run_cases(),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
