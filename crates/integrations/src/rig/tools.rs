//! The ledger's own tools, as rig's.

use std::collections::VecDeque;

use flowledger::{
    SessionId, Status,
    board::{Tool, ToolCall},
};
use rig_agent::tool::{DynamicTool, ToolOutput};
use serde_json::{Value, json};

use super::{Adapter, Kind, call::Definition};

/// Past either, the oldest reply that no join has asked for is forgotten.
const REPLIES_MAX: usize = 4096;
const REPLIES_BYTES_MAX: usize = 64 << 20;

/// What background subagents replied. The ledger stores no reply, so these die with the process.
#[derive(Default)]
pub(super) struct Replies {
    oldest_first: VecDeque<(SessionId, String)>,
    bytes: usize,
}

impl Replies {
    pub(super) fn keep(&mut self, child: SessionId, text: String) {
        self.bytes += text.len();
        self.oldest_first.push_back((child, text));
        while self.oldest_first.len() > REPLIES_MAX || self.bytes > REPLIES_BYTES_MAX {
            self.remove(0);
        }
    }

    fn take(&mut self, child: &str) -> Option<String> {
        self.remove(self.oldest_first.iter().position(|(kept, _)| *kept == child)?)
    }

    fn remove(&mut self, place: usize) -> Option<String> {
        self.oldest_first
            .remove(place)
            .map(|(_, text)| text)
            .inspect(|text| self.bytes -= text.len())
    }
}

impl Adapter {
    /// The tool `join_subagents`. It also gives each background subagent's `reply`, once.
    pub fn join_tool(&self) -> DynamicTool {
        self.serve(self.0.session.flow().join_tool(), Self::add_replies)
    }

    /// Any of flowledger's tools, such as the board's, called as the run's session.
    pub fn tools(&self, tools: impl IntoIterator<Item = Tool>) -> Vec<DynamicTool> {
        tools.into_iter().map(|tool| self.serve(tool, |_, _| {})).collect()
    }

    fn serve(&self, tool: Tool, amend: fn(&Self, &mut Value)) -> DynamicTool {
        let (name, description) = (tool.name.into(), tool.description.into());
        let definition = Definition { name, description, schema: tool.input_schema.clone() };
        let adapter = self.clone();
        self.tool(definition, Kind::Served, move |call, _, input| {
            let mut request = ToolCall::new(call.caller.id().clone(), call.id.clone(), input);
            request.message_id = Some(call.message.clone());
            let (adapter, tool) = (adapter.clone(), tool.clone());
            async move {
                let mut answer = tool.call(request).await;
                amend(&adapter, &mut answer);
                Ok(ToolOutput::json(answer))
            }
        })
    }

    fn add_replies(&self, report: &mut Value) {
        let (mut replies, ok) = (self.0.replies.lock(), json!(Status::Ok));
        let dispatches = report.get_mut("dispatches").and_then(Value::as_array_mut);
        for dispatch in dispatches.into_iter().flatten().filter(|it| it["status"] == ok) {
            if let Some(text) = dispatch["childId"].as_str().and_then(|child| replies.take(child)) {
                dispatch["reply"] = text.into();
            }
        }
    }
}
