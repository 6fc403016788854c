//! Turns a failure of the object store into its cause and a fix.

const MAX_CAUSE_CHARS: usize = 300;

/// The innermost cause, or the server's own code for it, and the next step.
pub fn explain(error: &object_store::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let innermost = causes.last().map(ToString::to_string).unwrap_or_default();
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| Some(rest.split_once('<')?.0));
    let fix = match code {
        Some("NoSuchBucket") => "Check the bucket's name, or create it",
        Some("NoSuchKey") => "It may have been removed just now. `fathom list` shows the runs",
        Some("PermanentRedirect" | "AuthorizationHeaderMalformed") => "Set AWS_REGION to the bucket's region",
        _ if text.contains("redirect without LOCATION") => "Set AWS_REGION to the bucket's region",
        _ if text.contains("LocalFileSystem") => "Check the folder, your rights to it and its free space",
        _ if text.contains("403 Forbidden") || text.contains("401 Unauthorized") || code == Some("ExpiredToken") => {
            "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and their rights to the bucket"
        }
        _ => "Check the network, AWS_ENDPOINT_URL and AWS_REGION, and try again",
    };
    let cause = code.map_or(innermost, |code| format!("the server answered {code}"));
    format!("{}. {fix}", fathom_schemas::text::clip(cause.trim(), MAX_CAUSE_CHARS))
}
