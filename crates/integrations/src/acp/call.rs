//! A tool call, put together from its updates.

use std::path::PathBuf;

use agent_client_protocol::v1::schema::{
    ContentBlock, ToolCallContent, ToolCallStatus, ToolCallUpdateFields, ToolKind,
};
use flowledger::acceptance::Entry;
use serde_json::Value;

use super::{TOOL_SERVER, transcript::clipped};

const DISPATCH_TOOLS: [&str; 4] = ["task", "subagent", "Task", "Agent"];

#[derive(Clone, Default)]
pub(super) struct Call {
    /// The tool. Most agents name it only in the call's first title.
    name: String,
    pub(super) kind: ToolKind,
    pub(super) status: ToolCallStatus,
    pub(super) paths: Vec<PathBuf>,
    pub(super) input: Value,
    pub(super) output: Value,
    shown: String,
    /// What we answered when the agent asked whether it may make this call.
    pub(super) is_permitted: Option<bool>,
}

impl Call {
    pub(super) fn update(&mut self, fields: ToolCallUpdateFields) {
        let first_title = fields.title.filter(|_| self.name.is_empty());
        if let Some(name) = fields.name.or(first_title) {
            self.name = clipped(&name);
        }
        self.kind = fields.kind.unwrap_or(self.kind);
        self.status = fields.status.unwrap_or(self.status);
        if let Some(locations) = fields.locations {
            self.paths = locations.into_iter().map(|location| location.path).collect();
        }
        if let Some(input) = fields.raw_input {
            self.input = input;
        }
        if let Some(output) = fields.raw_output {
            self.output = output;
        }
        let mut shown = Vec::new();
        for content in fields.content.into_iter().flatten() {
            match content {
                ToolCallContent::Content(block) => shown.push(text_of(block.content)),
                ToolCallContent::Diff(diff) => {
                    shown.push(format!("{} now has:\n{}", diff.path.display(), diff.new_text));
                    if !self.paths.contains(&diff.path) {
                        self.paths.push(diff.path);
                    }
                }
                _ => {}
            }
        }
        if !shown.is_empty() {
            self.shown = clipped(&shown.join("\n"));
        }
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.status, ToolCallStatus::Completed | ToolCallStatus::Failed)
    }

    /// A model can add any field to a command's input, so the input alone proves nothing.
    pub(super) fn is_dispatch(&self) -> bool {
        let has_its_name = DISPATCH_TOOLS.contains(&&*self.name);
        match self.kind {
            ToolKind::Think => has_its_name || self.input["subagent_type"].is_string(),
            ToolKind::Other => has_its_name,
            _ => false,
        }
    }

    /// Whether its name ends in `tool`, with any prefix or none.
    pub(super) fn may_be(&self, tool: &str) -> bool {
        self.name.ends_with(tool)
    }

    /// Which of our own tools it calls, whichever way the agent prefixes a server's name.
    pub(super) fn own_tool(&self) -> Option<&str> {
        let name = ["mcp__", "Tool: "].iter().find_map(|prefix| self.name.strip_prefix(prefix));
        let tool = name.unwrap_or(&self.name).strip_prefix(TOOL_SERVER)?;
        let tool = tool.strip_prefix(['_', '/', '.'])?.trim_start_matches('_');
        let is_a_name = tool.chars().all(|letter| letter.is_ascii_lowercase() || letter == '_');
        (self.kind == ToolKind::Other && is_a_name).then_some(tool)
    }

    /// The call and its result, as a judge is to see them.
    pub(super) fn evidence(&self) -> [Entry; 2] {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => clipped(text),
            value => clipped(&value.to_string()),
        };
        let mut output =
            if self.shown.is_empty() { text(&self.output) } else { self.shown.clone() };
        // OpenCode calls a command completed whatever its exit status.
        let exit = self.output["metadata"]["exit"].as_i64().filter(|code| *code != 0);
        output.extend(exit.map(|code| format!("\n[exit status {code}]")));
        let failed = self.status == ToolCallStatus::Failed || exit.is_some();
        let name = self.own_tool().unwrap_or(&self.name);
        [Entry::call(name, text(&self.input)), Entry::ToolResult { output, failed }]
    }
}

pub(super) fn text_of(block: ContentBlock) -> String {
    match block {
        ContentBlock::Text(content) => content.text,
        ContentBlock::ResourceLink(link) => format!("[{}]", link.uri),
        _ => "[an attachment]".to_owned(),
    }
}
