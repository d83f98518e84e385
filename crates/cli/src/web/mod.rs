//! The web page of `serve`: one document with no outside resources, and the JSON that it asks for.

mod api;
mod guard;

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::header::CONTENT_SECURITY_POLICY,
    middleware,
    response::{Html, IntoResponse},
    routing::{get, post},
};
use flowledger::Flow;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use self::{api::Ledger, guard::Guard};
use crate::token::Token;

/// Above the board's own limit for an action, so that its clearer refusal comes first.
const BODY_BYTES_MAX: usize = 128 << 10;

const DOCUMENT: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/common.js"),
    include_str!("page/dispatches.js"),
    include_str!("page/board.js"),
    include_str!("page/main.js"),
);

/// Serves the page on loopback until `stopping`, and returns its address, token included.
pub(crate) async fn start(
    flow: &Flow,
    port: u16,
    token: &Token,
    stopping: &CancellationToken,
) -> Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot serve the page on port {port}"))?;
    let address = listener.local_addr()?;
    let ledger =
        Ledger { flow: flow.clone(), board: flow.board().await?, stopping: stopping.clone() };
    let guard = Guard { port: address.port(), token: token.clone() };
    let routes = Router::new()
        .route("/", get(page))
        .route("/api/changes", get(api::changes))
        .route("/api/tree", get(api::tree))
        .route("/api/dispatch", get(api::dispatch))
        .route("/api/board", get(api::board))
        .route("/api/card", get(api::card))
        .route("/api/act", post(api::act))
        .with_state(ledger)
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(middleware::from_fn_with_state(guard, guard::check));
    let server =
        axum::serve(listener, routes).with_graceful_shutdown(stopping.clone().cancelled_owned());
    tokio::spawn(server.into_future());
    Ok(format!("http://{address}/?token={token}"))
}

async fn page() -> impl IntoResponse {
    let nonce = Uuid::new_v4().simple().to_string();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    );
    let document = DOCUMENT
        .replace("{nonce}", &nonce)
        .replace("/* style */", STYLE)
        .replace("/* script */", SCRIPT);
    ([(CONTENT_SECURITY_POLICY, policy)], Html(document))
}
