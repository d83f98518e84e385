//! Who may ask: a holder of the token, at our own address, from our own page.
//!
//! The token is in no cookie, since browsers send those to every port of a host.

use axum::{
    extract::{Query, Request, State},
    http::{
        HeaderValue, StatusCode,
        header::{
            AUTHORIZATION, CACHE_CONTROL, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
        },
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde::Deserialize;

use crate::token::Token;

#[derive(Clone)]
pub(super) struct Guard {
    pub(super) port: u16,
    pub(super) token: Token,
}

#[derive(Deserialize)]
struct InAddress {
    token: String,
}

impl Guard {
    fn refusal(&self, request: &Request) -> Option<(StatusCode, &'static str)> {
        let header =
            |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let is_ours = |host: &str| {
            let (name, port) = host.split_once(':').unwrap_or((host, "80"));
            ["127.0.0.1", "localhost"].contains(&name) && port.parse() == Ok(self.port)
        };
        // Any other name is a site that has pointed its own at loopback.
        let Some(host) = header(HOST).filter(|host| is_ours(host)) else {
            return Some((
                StatusCode::FORBIDDEN,
                "This page answers only to 127.0.0.1 and localhost.\n",
            ));
        };
        if header(ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return Some((StatusCode::FORBIDDEN, "Requests from other sites are refused.\n"));
        }
        let in_address = Query::<InAddress>::try_from_uri(request.uri()).ok();
        let in_header = header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        let shown = in_header.or(in_address.as_ref().map(|found| found.token.as_str()));
        (!shown.is_some_and(|shown| self.token.admits(shown))).then_some((
            StatusCode::UNAUTHORIZED,
            "Open the address that `flowledger serve` printed, with its token.\n",
        ))
    }
}

pub(super) async fn check(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let mut response = match guard.refusal(&request) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "same-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
