//! Reads a response, within a bound, as an answer or as one of the gate's errors.

use std::{
    error::Error,
    iter,
    time::{Duration, SystemTime},
};

use flowledger::acceptance::{Answer, JudgeError, Redactor, Tokens};
use reqwest::{
    Response,
    header::{HeaderMap, RETRY_AFTER},
};
use serde_json::Value;

use super::Wire;

/// Twice the limit on an answer's text, for its escapes and the model's reasoning.
const BODY_BYTES_MAX: usize = 2 << 20;
/// An error's body is redacted up to here. Far less of it is stored.
const ERROR_BYTES_MAX: usize = 16 * 1024;

pub(super) async fn read(
    sent: reqwest::Result<Response>,
    wire: Wire,
    redactor: &Redactor,
) -> Result<Answer, JudgeError> {
    let to_unavailable = |error: reqwest::Error| {
        let causes = iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        let detail = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        JudgeError::Unavailable { detail: redactor.redact(&detail).into(), retry_after: None }
    };
    let mut response = sent.map_err(to_unavailable)?;
    let body = download(&mut response).await.map_err(to_unavailable)?;
    let quote_body = || {
        let text = String::from_utf8_lossy(&body[..body.len().min(ERROR_BYTES_MAX)]);
        redactor.redact(&text).into_owned()
    };
    let status = response.status();
    if !status.is_success() {
        let detail = format!("{status} {}", quote_body());
        return Err(classify(status.as_u16().into(), detail, response.headers()));
    }
    if body.len() > BODY_BYTES_MAX {
        return Err(JudgeError::Unusable(format!("the response is over {BODY_BYTES_MAX} bytes")));
    }
    let json: Value = serde_json::from_slice(&body).unwrap_or_default();
    // Gateways send the status 200 early, and a later failure in the body.
    let error = [&json["error"], &json["choices"][0]["error"]].into_iter().find(|it| !it.is_null());
    match error.map(infer_status) {
        Some(Some(status)) => Err(classify(status, quote_body(), response.headers())),
        Some(None) => Err(JudgeError::Unusable(format!("it is an error: {}", quote_body()))),
        None => parse_answer(&json, wire).ok_or_else(|| {
            JudgeError::Unusable(format!("it is not in the wire format: {}", quote_body()))
        }),
    }
}

/// Stops as soon as the body is over its limit.
async fn download(response: &mut Response) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= BODY_BYTES_MAX
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn infer_status(error: &Value) -> Option<u64> {
    let is_overload = |name: &Value| {
        name.as_str().is_some_and(|name| {
            ["overloaded", "rate_limit", "server_error"].iter().any(|it| name.contains(it))
        })
    };
    let status = error["code"].as_u64().filter(|code| (400..600).contains(code));
    status.or((is_overload(&error["type"]) || is_overload(&error["code"])).then_some(503))
}

fn classify(status: u64, detail: String, headers: &HeaderMap) -> JudgeError {
    match status {
        401 | 403 => JudgeError::Auth(detail),
        408 | 429 | 500.. => {
            JudgeError::Unavailable { detail, retry_after: parse_retry_after(headers) }
        }
        _ => JudgeError::Request(detail),
    }
}

fn parse_answer(json: &Value, wire: Wire) -> Option<Answer> {
    let usage = &json["usage"];
    let count = |pointer: &str| usage.pointer(pointer).and_then(Value::as_u64).unwrap_or_default();
    let (content, stop_reason, tokens) = match wire {
        Wire::OpenAi => {
            let choice = json["choices"].get(0)?;
            let tokens = Tokens {
                input: count("/prompt_tokens"),
                output: count("/completion_tokens"),
                reasoning: count("/completion_tokens_details/reasoning_tokens"),
            };
            (&choice["message"]["content"], &choice["finish_reason"], tokens)
        }
        Wire::Anthropic => {
            let inputs =
                ["/input_tokens", "/cache_creation_input_tokens", "/cache_read_input_tokens"];
            let input = inputs.into_iter().map(count).fold(0, u64::saturating_add);
            let tokens = Tokens { input, output: count("/output_tokens"), reasoning: 0 };
            (json.get("content")?, &json["stop_reason"], tokens)
        }
    };
    let text = match content {
        Value::Array(blocks) => {
            let texts = blocks.iter().filter(|block| block["type"] == "text");
            texts.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n\n")
        }
        text => text.as_str().unwrap_or_default().to_owned(),
    };
    // Local servers put the model's reasoning before its answer.
    let reasoned =
        text.trim_start().strip_prefix("<think>").and_then(|it| it.split_once("</think>"));
    let truncations =
        ["length", "content_filter", "max_tokens", "refusal", "model_context_window_exceeded"];
    Some(Answer {
        text: reasoned.map_or(&*text, |(_, answer)| answer).to_owned(),
        truncated: truncations.iter().any(|reason| stop_reason == reason),
        // No prompt is free, so a count of zero means that none was given.
        tokens: (tokens.input > 0).then_some(tokens),
    })
}

/// Reads `retry-after-ms`, else `retry-after` as seconds or as a date.
fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
    if let Some(thousandfold) = text("retry-after-ms").and_then(seconds) {
        return Some(thousandfold / 1_000);
    }
    let text = text(RETRY_AFTER.as_str())?;
    seconds(text)
        .or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok())
}
