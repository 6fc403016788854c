//! The JSON formats, which are told apart by the keys at their top.

mod chrome_trace;
mod cpuprofile;
mod firefox;
mod parsing;
mod speedscope;
mod v8;

use fathom_core::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::builder::ProfileBuilder;
use crate::error::{unknown_format, unsupported_format};
use parsing::parse;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TopKeys {
    profiles: Option<IgnoredAny>,
    trace_events: Option<IgnoredAny>,
    snapshot: Option<IgnoredAny>,
    nodes: Option<IgnoredAny>,
    head: Option<IgnoredAny>,
    threads: Option<IgnoredAny>,
}

/// Looks for an object, or a list of them. A bracket alone may begin a folded stack, as in `[unknown];main 3`.
pub fn detect(head: &str) -> bool {
    let head = head.trim_start();
    let first_value = head.strip_prefix('[').unwrap_or(head).trim_start();
    let Some(members) = first_value.strip_prefix('{').map(str::trim_start) else { return false };
    members.is_empty() || members.starts_with(['"', '}'])
}

pub fn read(text: &[u8], builder: &mut ProfileBuilder) -> Result<()> {
    if text.trim_ascii_start().starts_with(b"[") {
        return chrome_trace::read(parse(text)?, builder);
    }
    let keys: TopKeys = parse(text)?;
    if keys.profiles.is_some() {
        speedscope::read(parse(text)?, builder)
    } else if keys.trace_events.is_some() {
        let file: chrome_trace::File = parse(text)?;
        chrome_trace::read(file.trace_events, builder)
    } else if keys.snapshot.is_some() {
        Err(unsupported_format("a V8 heap snapshot"))
    } else if keys.nodes.is_some() || keys.head.is_some() {
        cpuprofile::read(parse(text)?, builder)
    } else if keys.threads.is_some() {
        firefox::read(text, builder)
    } else {
        Err(unknown_format("it is JSON, but has no `nodes`, `head`, `traceEvents`, `profiles` or `threads` at its top"))
    }
}
