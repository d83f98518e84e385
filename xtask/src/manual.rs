//! The Rust in the README and under `docs/`, as doc tests.
//!
//! They are here because a published crate cannot include files from outside its own folder.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[doc = include_str!(concat!("../../", $path))] mod $name {})*
    };
}

pages! {
    readme: "README.md",
    acceptance: "docs/acceptance.md",
    board: "docs/board.md",
    embedding: "docs/embedding.md",
    extending: "docs/extending.md",
    observability: "docs/observability.md",
    postgres: "docs/postgres.md",
    rig: "docs/rig.md",
    testing: "docs/testing.md",
    workflows: "docs/workflows.md",
}
