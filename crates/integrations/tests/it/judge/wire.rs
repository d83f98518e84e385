use std::{
    fs,
    sync::Arc,
    time::{Duration, SystemTime},
};

use flowledger::{
    ManualClock, Timestamp,
    acceptance::{
        Anomaly, AnomalyKind, Criterion, Evidence, Hearing, Judge, JudgeError, JudgeTimeouts,
        Judgement, Observed, Question, Redactor, Route, Score, Trace, Usage, scripted::grades,
    },
};
use flowledger_integrations::judge::{LlmJudge, SetupError, Wire};

use super::{
    KEY, WIRES,
    server::{Reply, Request, Server},
    soon,
};

const REQUEST_TIMEOUT: Duration = Duration::from_hours(10);

async fn hear(judge: &LlmJudge, clock: &ManualClock) -> (Result<Judgement, Anomaly>, Usage) {
    let redactor = &judge.hide_secrets(Redactor::default());
    let evidence = Evidence::assemble("Do oak.", Trace::default(), &Observed::default(), redactor);
    let (route, rubric, clock) =
        (&judge.model().route, &Criterion::coding(), &clock.clone().into());
    let (threshold, timeouts) = (Score::THRESHOLD, JudgeTimeouts::per_request(REQUEST_TIMEOUT));
    let hearing = Hearing { judge, route, rubric, threshold, clock, redactor, timeouts };
    soon(hearing.hold(&evidence)).await
}

/// Moves the clock through the pauses between retries, and never as far as a timeout.
async fn hear_through_pauses(server: &Server) -> (Result<Judgement, Anomaly>, Usage) {
    let (judge, clock) = (server.judge().build().expect("a judge"), clock());
    let pauses = async {
        loop {
            tokio::time::sleep(Duration::from_millis(50)).await;
            clock.advance(Duration::from_secs(20)).await;
        }
    };
    tokio::select! { heard = hear(&judge, &clock) => heard, () = pauses => unreachable!() }
}

fn clock() -> ManualClock {
    ManualClock::at(Timestamp::default())
}

async fn ask(judge: &LlmJudge) -> Result<String, JudgeError> {
    let question = Question::new(judge.model().route, "Well?".to_owned());
    soon(judge.ask(&question)).await.map(|answer| answer.text)
}

fn passes(request: &Request) -> String {
    grades(request.prompt(), 'B', 'T')
}

fn fails_with(status: u16, header: &str) -> Reply {
    Reply::Raw(status, header.to_owned(), format!("{{\"error\": \"no good: {KEY}\"}}"))
}

#[tokio::test]
async fn a_verdict_and_its_usage_come_back_in_both_formats() {
    for (wire, line, header, key) in [
        (Wire::OpenAi, "POST /v1/chat/completions ", "authorization", format!("Bearer {KEY}")),
        (Wire::Anthropic, "POST /v1/messages ", "x-api-key", KEY.to_owned()),
    ] {
        let server = Server::start(wire, |request| Reply::Says(passes(request))).await;
        let (judgement, usage) = hear(&server.judge().build().unwrap(), &clock()).await;
        assert_eq!(f64::from(judgement.unwrap().score), 18.0 / 19.0);
        assert_eq!(
            usage,
            Usage { calls: 6, input_tokens: 600, output_tokens: 60, ..Usage::default() }
        );

        let request = server.requests().remove(0);
        assert!(request.line.starts_with(line), "{}", request.line);
        assert_eq!(request.headers[header], key);
        assert_eq!(request.body["model"], "heron-2");
        assert_eq!(request.body["temperature"], 0.2);
        assert_eq!(request.body["max_tokens"], 16_384);
    }
}

#[tokio::test]
async fn each_failure_is_an_anomaly_of_its_kind_and_never_a_score() {
    type Case = (fn(&Request) -> Reply, AnomalyKind, bool);
    let cases: [Case; 11] = [
        (|_| Reply::Says(String::new()), AnomalyKind::Parse, true),
        (|_| Reply::Says("Fine work.".to_owned()), AnomalyKind::Parse, true),
        (|request| Reply::CutShort(passes(request)), AnomalyKind::Parse, true),
        (|_| fails_with(200, "content-type: application/json"), AnomalyKind::Parse, true),
        (|_| fails_with(200, "content-type: text/html"), AnomalyKind::Parse, true),
        (|_| fails_with(401, "a: b"), AnomalyKind::Auth, false),
        (|_| fails_with(404, "a: b"), AnomalyKind::Request, false),
        (|_| fails_with(307, "location: /elsewhere"), AnomalyKind::Request, false),
        (|_| fails_with(429, "retry-after: 1"), AnomalyKind::Request, true),
        (|_| fails_with(529, "a: b"), AnomalyKind::Request, true),
        (|_| Reply::HangsUp, AnomalyKind::Request, true),
    ];
    let runs = WIRES.into_iter().flat_map(|wire| cases.into_iter().map(move |case| (wire, case)));
    let runs = runs.map(|(wire, (script, kind, is_retried))| async move {
        let server = Server::start(wire, script).await;
        let (judgement, usage) = hear_through_pauses(&server).await;
        let anomaly = judgement.unwrap_err();
        assert_eq!((anomaly.kind, usage.calls > 6), (kind, is_retried), "{wire:?} {anomaly:?}");
        assert!(!anomaly.detail.contains(KEY) && !anomaly.detail.contains("Do oak"));
        assert!(server.requests().iter().all(|request| !request.line.contains("elsewhere")));
    });
    futures_util::future::join_all(runs).await;
}

#[tokio::test]
async fn a_hang_is_a_timeout_after_three_requests() {
    for wire in WIRES {
        let server = Server::start(wire, |_| Reply::Hangs).await;
        let (judge, clock) = (server.judge().build().unwrap(), clock());
        let time_passes = async {
            for round in 1..=3 {
                server.asked(6 * round).await;
                clock.advance(REQUEST_TIMEOUT).await;
                // The questions now see their timeouts, and begin to pause.
                tokio::task::yield_now().await;
                tokio::task::yield_now().await;
                clock.advance(Duration::from_secs(1)).await;
            }
        };
        let ((judgement, usage), ()) = tokio::join!(hear(&judge, &clock), time_passes);
        assert_eq!(judgement.unwrap_err().kind, AnomalyKind::Timeout);
        assert_eq!((usage.calls, usage.usage_incomplete), (18, Some(true)));
    }
}

#[tokio::test]
async fn retry_after_is_read_in_all_its_forms() {
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3_600));
    for (header, millis) in [
        ("retry-after: 7".to_owned(), 7_000..7_001),
        ("retry-after-ms: 1500".to_owned(), 1_500..1_501),
        (format!("retry-after: {in_an_hour}"), 3_500_000..3_600_001),
        ("retry-after: -1".to_owned(), 0..1),
    ] {
        let server = Server::start(Wire::Anthropic, move |_| fails_with(429, &header)).await;
        let error = ask(&server.judge().build().unwrap()).await.unwrap_err();
        let JudgeError::Unavailable { retry_after, .. } = error else { panic!("{error}") };
        assert!(millis.contains(&retry_after.unwrap_or_default().as_millis()));
    }
}

#[tokio::test]
async fn the_key_is_in_no_log_error_or_debug_output() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    let subscriber = subscriber.with_writer(Arc::new(log.reopen().unwrap())).finish();
    let _logging = tracing::subscriber::set_default(subscriber);
    tracing::trace!("the log works");

    let server = Server::start(Wire::OpenAi, |_| fails_with(401, "a: b")).await;
    let judge = server.judge().build().unwrap();
    let error = ask(&judge).await.unwrap_err();
    let log = fs::read_to_string(log.path()).unwrap();
    assert!(log.contains("the log works") && error.to_string().contains("no good"));
    assert!(!format!("{log} {error:?} {judge:?} {:?}", server.judge()).contains(KEY));
}

#[tokio::test]
async fn an_effort_is_sent_in_place_of_the_temperature() {
    let server = Server::start(Wire::OpenAi, |_| Reply::Says("Yes.".to_owned())).await;
    assert_eq!(ask(&server.judge().effort("high").build().unwrap()).await.unwrap(), "Yes.");
    let body = server.requests().remove(0).body;
    assert!(body["reasoning_effort"] == "high" && body["temperature"].is_null());
}

#[tokio::test]
async fn a_models_name_is_sent_as_it_was_given() {
    for wire in WIRES {
        let server = Server::start(wire, |_| Reply::Says("Yes.".to_owned())).await;
        for model in ["heron-medium", "heron-2-max", "ft:heron-2:acme::7x9"] {
            let judge = LlmJudge::builder(wire, model).base_url(&server.url).key(KEY);
            ask(&judge.build().unwrap()).await.unwrap();
            let body = server.requests().pop().unwrap().body;
            assert_eq!(body["model"], model);
            assert!(body["reasoning_effort"].is_null() && body["thinking"].is_null(), "{body}");
        }
    }
}

#[tokio::test]
async fn a_budget_for_thinking_leaves_room_for_the_answer() {
    let server = Server::start(Wire::Anthropic, |_| Reply::Says("Yes.".to_owned())).await;
    for effort in ["minimal", "low", "medium", "high", "xhigh", "max"] {
        ask(&server.judge().effort(effort).build().unwrap()).await.unwrap();
        let body = server.requests().pop().unwrap().body;
        let budget = body["thinking"]["budget_tokens"].as_u64().unwrap();
        assert!(body["max_tokens"].as_u64().unwrap() >= budget + 8_000, "{body}");
    }
}

#[tokio::test]
async fn a_temperature_that_is_refused_is_not_sent_again() {
    for wire in WIRES {
        let server = Server::start(wire, |request| match request.body.get("temperature") {
            Some(_) => Reply::Raw(400, "a: b".into(), "`temperature` is not supported".into()),
            None => Reply::Says("Yes.".to_owned()),
        });
        let server = server.await;
        let judge = server.judge().build().unwrap();
        for requests in [2, 3] {
            assert_eq!(ask(&judge).await.unwrap(), "Yes.");
            assert_eq!(server.requests().len(), requests);
        }
    }
}

#[tokio::test]
async fn a_run_frozen_to_another_provider_makes_no_request() {
    let server = Server::start(Wire::OpenAi, |_| Reply::HangsUp).await;
    let question =
        Question::new(Route { provider: "acme".into(), ..Route::default() }, String::new());
    let error = server.judge().build().unwrap().ask(&question).await.unwrap_err();
    assert_eq!((error.kind(), server.requests().len()), (AnomalyKind::RouteUnavailable, 0));
}

#[tokio::test]
async fn a_setup_that_cannot_work_is_refused_by_name() {
    let server = Server::start(Wire::OpenAi, |_| Reply::HangsUp).await;
    let unset = "FLOWLEDGER_TEST_UNSET_KEY";
    for (judge, error) in [
        (server.judge().key_variable(unset), SetupError::KeyMissing(unset.to_owned())),
        (server.judge().key("two\nlines"), SetupError::KeyMalformed),
        (server.judge().base_url(server.url.replace("http://", "")), SetupError::BaseUrl),
        (server.judge().base_url(server.url.replace("//", "//ann:plum@")), SetupError::BaseUrl),
    ] {
        assert_eq!(judge.build().unwrap_err(), error);
    }
}

#[tokio::test]
async fn an_endless_response_is_not_downloaded() {
    for (status, kind) in [(200, AnomalyKind::Parse), (400, AnomalyKind::Request)] {
        let server = Server::start(Wire::OpenAi, move |_| Reply::Endless(status)).await;
        assert_eq!(ask(&server.judge().build().unwrap()).await.unwrap_err().kind(), kind);
    }
}

#[tokio::test]
async fn an_error_with_the_status_200_is_reported_in_the_providers_words() {
    for wire in WIRES {
        for (body, start) in [
            (r#"{"error": {"message": "no credit"}}"#, "the judge's answer is unusable"),
            (
                r#"{"error": {"message": "no credit", "code": 402}}"#,
                "the request to the judge failed",
            ),
            (
                r#"{"error": {"message": "no credit", "type": "overloaded_error"}}"#,
                "the judge is unavailable",
            ),
            ("<html>no credit</html>", "the judge's answer is unusable"),
        ] {
            let server =
                Server::start(wire, move |_| Reply::Raw(200, "a: b".into(), body.into())).await;
            let error = ask(&server.judge().build().unwrap()).await.unwrap_err().to_string();
            assert!(error.starts_with(start) && error.contains("no credit"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_refused_token_limit_is_sent_under_its_other_name() {
    let server = Server::start(Wire::OpenAi, |request| {
        let refusal = match ["max_tokens", "temperature"].map(|name| request.body.get(name)) {
            [Some(_), _] => "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
            [_, Some(_)] => "'temperature' does not support 0.2 with this model.",
            [None, None] => return Reply::Says("Yes.".to_owned()),
        };
        Reply::Raw(400, "a: b".into(), refusal.into())
    });
    let server = server.await;
    let judge = server.judge().build().unwrap();
    for request_count in [3, 4] {
        assert_eq!(ask(&judge).await.unwrap(), "Yes.");
        assert_eq!(server.requests().len(), request_count);
    }
    assert_eq!(server.requests()[3].body["max_completion_tokens"], 16_384);
}

#[tokio::test]
async fn a_refused_kind_of_thinking_is_replaced_by_the_other() {
    for (model, accepted) in [("claude-heron", "enabled"), ("heron", "adaptive")] {
        let server = Server::start(Wire::Anthropic, move |request| {
            if request.body["thinking"]["type"] == accepted {
                return Reply::Says("Yes.".to_owned());
            }
            Reply::Raw(400, "a: b".into(), "thinking.type is not supported".into())
        });
        let server = server.await;
        let judge = LlmJudge::builder(Wire::Anthropic, model).base_url(&server.url).key(KEY);
        assert_eq!(ask(&judge.effort("medium").build().unwrap()).await.unwrap(), "Yes.");
        assert_eq!(server.requests().len(), 2);
    }
}
