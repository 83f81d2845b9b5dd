//! The `web_fetch` tool.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use encoding_rs::Encoding;
use html2text::{Element, RcDom};
use inboard_permissions::{Action, Decision, Gate, Question};
use inboard_protocol::{Answer, Approval, CallView, RequestKind, ToolCall, ToolKind, ToolSpec};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, LOCATION};
use reqwest::{Client, Url, redirect};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::encoding;
use crate::session::Link;
use crate::settings::Settings;
use crate::tools::{PreparedCall, RunContext, Tool, ToolError, ToolOutput, object_spec, parse_arguments};

const TOOL: &str = "web_fetch";
const MAX_BYTES: usize = 5 << 20;
const MAX_REDIRECTS: usize = 10;
/// For each request with its body, and again for reading the HTML.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// How much of a page's text one call gives.
const PART_BYTES: usize = 25_000;
/// Wide enough that few paragraphs are broken.
const LINE_WIDTH: usize = 1000;
/// A longer link stays as it is written, or a long base address would multiply the page.
const MAX_LINK_BYTES: usize = 512;
const MAX_DEPTH: usize = 1024;
const INDENT_DEPTH: usize = 16;

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error("only http and https addresses can be fetched")]
    Scheme,
    #[error("it took more than {} s", TIME_LIMIT.as_secs())]
    TooSlow,
    #[error("it is larger than the limit of {} MB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it redirects more than {MAX_REDIRECTS} times")]
    Redirects,
    #[error("it redirects to {0}, which was not fetched. {1}")]
    Refused(Url, String),
    #[error("the server answered {0}")]
    Status(reqwest::StatusCode),
    #[error("it is not text (Content-Type: {0})")]
    Binary(String),
    #[error("its HTML is nested too deeply")]
    TooDeep,
    #[error("its HTML cannot be read: {0}")]
    Html(#[from] html2text::Error),
    #[error("{0}")]
    Other(String),
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() { Self::TooSlow } else { Self::Other(crate::root_cause(&error)) }
    }
}

#[derive(Clone)]
pub(crate) struct WebFetch {
    pub link: Arc<Link>,
    pub gate: Arc<Gate>,
    pub settings: Arc<Settings>,
}

impl Tool for WebFetch {
    fn spec(&self) -> ToolSpec {
        let properties = json!({"url": {"type": "string"}, "offset": {"type": "integer"}});
        object_spec(TOOL, "Read a web page as text.", properties, &["url"])
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            url: String,
            #[serde(default)]
            offset: usize,
        }
        let Arguments { url, offset } = parse_arguments(arguments)?;
        let invalid = |why: &dyn std::fmt::Display| ToolError::Arguments(format!("url: {why}"));
        let url = Url::parse(&url).map_err(|error| invalid(&error))?;
        let action = Action::Fetch { host: host(&url).map_err(|error| invalid(&error))? };
        let tool = self.clone();
        Ok(PreparedCall::new(ToolKind::Read, action, url.to_string(), move |context| async move {
            match tool.fetch(url.clone(), &context).await {
                _ if context.cancel.is_cancelled() => ToolError::Cancelled.into(),
                Ok(text) => part(&text, offset),
                Err(error) => ToolOutput::error(format!("Could not fetch {url}: {error}")),
            }
        }))
    }
}

enum Page {
    Moved(Url),
    Text(String),
}

impl WebFetch {
    async fn fetch(&self, mut url: Url, context: &RunContext) -> Result<String, FetchError> {
        let client = Client::builder()
            .redirect(redirect::Policy::none())
            .timeout(TIME_LIMIT)
            .user_agent(concat!("inboard/", env!("CARGO_PKG_VERSION")))
            .build()?;
        let mut allowed = vec![host(&url)?];
        for _ in 0..=MAX_REDIRECTS {
            match context.cancel.run_until_cancelled(get(&client, &url)).await.transpose()? {
                None => break,
                Some(Page::Text(text)) => return Ok(text),
                Some(Page::Moved(next)) => url = next,
            }
            let host = host(&url)?;
            if !allowed.contains(&host) {
                self.admit(&url, &host, context)
                    .await
                    .map_err(|why| FetchError::Refused(url.clone(), why))?;
                allowed.push(host);
            }
        }
        Err(FetchError::Redirects)
    }

    /// Puts the target of a redirect before the gate and, if need be, before the user.
    async fn admit(&self, url: &Url, host: &str, context: &RunContext) -> Result<(), String> {
        let Question { reason, effects, always } =
            match self.gate.decide(TOOL, &Action::Fetch { host: host.into() }) {
                Decision::Allow(_) => return Ok(()),
                Decision::Deny(refusal) => return Err(refusal.to_string()),
                Decision::Ask(question) => question,
            };
        let call = ToolCall {
            id: context.call_id.clone(),
            name: TOOL.into(),
            arguments: json!({"url": url.as_str()}),
        };
        let view = CallView { call: call.clone(), kind: ToolKind::Read, title: url.to_string() };
        let approval = Approval {
            reason: format!("after a redirect, {reason}"),
            diff: None,
            effects,
            rules: always.clone(),
        };
        match self.link.ask(view, RequestKind::Approval(approval), &context.cancel).await {
            Answer::Refuse { comment } => return Err(crate::session::refusal("host", &comment)),
            Answer::AllowChanged(changed) if changed != call.arguments => {
                return Err(format!("The user asks for {changed} instead."));
            }
            Answer::AllowAlways(scope) => self.link.allow_always(&self.settings, &always, scope),
            _ => {}
        }
        Ok(())
    }
}

fn host(url: &Url) -> Result<String, FetchError> {
    url.host_str()
        .filter(|_| matches!(url.scheme(), "http" | "https"))
        .map(str::to_owned)
        .ok_or(FetchError::Scheme)
}

async fn get(client: &Client, url: &Url) -> Result<Page, FetchError> {
    let request = client.get(url.clone()).header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8");
    let mut response = request.send().await?;
    let header = |name: HeaderName| {
        response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
    };
    let (status, content_type) = (response.status(), header(CONTENT_TYPE).unwrap_or_default().to_lowercase());
    if let Some(location) = header(LOCATION).filter(|_| status.is_redirection()) {
        let invalid = |error| FetchError::Other(format!("it redirects to no valid address ({error})"));
        return url.join(&location).map(Page::Moved).map_err(invalid);
    }
    if !status.is_success() {
        return Err(FetchError::Status(status));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BYTES {
            return Err(FetchError::TooLarge);
        }
    }
    let url = url.clone();
    let reading = tokio::task::spawn_blocking(move || readable(&body, content_type, &url));
    let read = tokio::time::timeout(TIME_LIMIT, reading).await.map_err(|_| FetchError::TooSlow)?;
    read.map_err(|error| FetchError::Other(error.to_string()))?.map(Page::Text)
}

fn readable(body: &[u8], content_type: String, url: &Url) -> Result<String, FetchError> {
    if encoding::is_binary(body) || content_type.starts_with("application/pdf") {
        return Err(FetchError::Binary(content_type));
    }
    let label = content_type.split_once("charset=").and_then(|(_, rest)| rest.split(';').next());
    let text = match label.and_then(|label| Encoding::for_label(label.trim_matches('"').as_bytes())) {
        Some(declared) => declared.decode(body).0,
        None => encoding::decode(body).0,
    };
    if !content_type.contains("html") {
        return Ok(text.into_owned());
    }
    let reader = html2text::config::plain().raw_mode(true).no_link_wrapping().allow_width_overflow();
    let dom = reader.parse_html(Until { bytes: text.as_bytes(), deadline: Instant::now() + TIME_LIMIT })?;
    if is_too_deep(&dom) {
        return Err(FetchError::TooDeep);
    }
    complete_links(&dom, url);
    Ok(reader.render_to_string(reader.dom_to_render_tree(&dom)?, LINE_WIDTH)?)
}

/// The model could not do this itself, since it does not know where redirects have led.
fn complete_links(dom: &RcDom, page: &Url) {
    let mut base = page.clone();
    let mut waiting = vec![dom.document.clone()];
    while let Some(node) = waiting.pop() {
        if let Element { name, attrs, .. } = &node.data
            && let Some(href) = attrs.borrow_mut().iter_mut().find(|it| &*it.name.local == "href")
            && !href.value.starts_with('#')
            && let Ok(whole) = base.join(&href.value)
            && whole.as_str().len() <= MAX_LINK_BYTES
        {
            href.value = whole.as_str().into();
            if &*name.local == "base" {
                base = whole;
            }
        }
        waiting.extend(node.children.borrow().iter().rev().cloned());
    }
}

/// Ends the parsing in time, which a timeout around its thread would not.
struct Until<'a> {
    bytes: &'a [u8],
    deadline: Instant,
}

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() < self.deadline {
            self.bytes.read(buffer)
        } else {
            Err(io::ErrorKind::TimedOut.into())
        }
    }
}

/// Rendering copies the text once for each level that indents it, so those count for more.
fn is_too_deep(dom: &RcDom) -> bool {
    let mut waiting = vec![(dom.document.clone(), 0)];
    while let Some((node, depth)) = waiting.pop() {
        let indents = matches!(&node.data, Element { name, .. } if ["blockquote", "ul", "ol", "dd"].contains(&&*name.local));
        let depth = depth + if indents { INDENT_DEPTH } else { 1 };
        if depth > MAX_DEPTH {
            return true;
        }
        waiting.extend(node.children.borrow().iter().map(|child| (child.clone(), depth)));
    }
    false
}

fn part(text: &str, offset: usize) -> ToolOutput {
    let start = text.floor_char_boundary(offset);
    let shown = encoding::head(&text[start..], PART_BYTES);
    let (end, total) = (start + shown.len(), text.len());
    let text = if shown.trim().is_empty() {
        format!("(no text at offset {start} of {total})")
    } else if end < total {
        format!("{shown}\n\n[Cut at byte {end} of {total}. For more, fetch again with offset {end}.]")
    } else {
        shown.to_owned()
    };
    ToolOutput::summarised(text, format!("Read {} bytes of text", shown.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_become_text_in_their_own_encoding() {
        let url = Url::parse("http://site.test/docs/a").unwrap();
        let readable = |body: &[u8], content_type| readable(body, content_type, &url);
        let page = b"<style>p{}</style><script>x()</script><h1>Caf\xe9</h1><p>a &amp; <a href='/b'>b</a>";
        let text = readable(page, "text/html; charset=iso-8859-1".into()).unwrap();
        assert_eq!(text, "# Café\n\na & [b][1]\n\n[1]: http://site.test/b\n");
        let based = readable(b"<base href='../v2/'><a href='c'>c</a>", "text/html".into()).unwrap();
        assert!(based.ends_with("[1]: http://site.test/v2/c\n"), "{based}");
        let quotes = "<blockquote>".repeat(100);
        assert!(matches!(readable(quotes.as_bytes(), "text/html".into()), Err(FetchError::TooDeep)));
        assert_eq!(readable(b"<b>", "application/json".into()).unwrap(), "<b>");
        assert!(matches!(readable(b"\x89PNG\0", "image/png".into()), Err(FetchError::Binary(_))));
    }

    #[test]
    fn the_parts_of_a_long_page_add_up_to_it() {
        let page = "漢".repeat(10_000);
        let first = part(&page, 0).text;
        let (shown, note) = first.split_once("\n\n").unwrap();
        assert!(note.ends_with("offset 24999.]"), "{note}");
        assert_eq!(shown.to_owned() + &part(&page, 24_999).text, page);
        assert!(part(&page, usize::MAX).text.starts_with("(no text"));
    }
}
