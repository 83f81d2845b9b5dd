//! Compiles constraints into llguidance matchers.

mod lark;

use std::sync::{Arc, OnceLock};

use inboard_models::ChatFormat;
use inboard_models::text::{CallSyntax, Recent};
use inboard_protocol::ToolSpec;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{InferenceCapabilities, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use serde_json::Value;

/// An agent offers the same tools on every turn, so a few compiled grammars are kept.
const CACHED_GRAMMARS: usize = 16;

/// The calls that a reply may make.
#[derive(Clone)]
pub struct Calls {
    pub tools: Arc<[ToolSpec]>,
    pub single: bool,
}

pub struct Grammars {
    format: Arc<ChatFormat>,
    /// Holds a trie of the whole vocabulary, so it is built on first use.
    factory: OnceLock<Result<ParserFactory, String>>,
    compiled: Recent<String, Arc<Matcher>>,
}

impl Grammars {
    pub fn new(format: Arc<ChatFormat>) -> Self {
        Self { format, factory: OnceLock::new(), compiled: Recent::new(CACHED_GRAMMARS) }
    }

    pub fn format(&self) -> &Arc<ChatFormat> {
        &self.format
    }

    pub fn factory(&self) -> Result<&ParserFactory, &String> {
        self.factory.get_or_init(|| new_factory(self.format.clone())).as_ref()
    }

    /// One block of calls, from its opening tag to its closing one.
    pub fn call_block(&self, calls: &Calls) -> Result<Arc<Matcher>, String> {
        self.with_calls("start: block", calls)
    }

    /// A reply's whole content: calls, or JSON that fits the schema, or either.
    pub fn content(&self, calls: Option<&Calls>, schema: Option<&Value>) -> Result<Arc<Matcher>, String> {
        let answer = schema.map(|schema| lark::json(schema, false));
        let Some(calls) = calls else {
            return self.compile(format!("start: {}", answer.unwrap_or_default()));
        };
        let repeats = !calls.single && self.format.call_syntax() != CallSyntax::JsonList;
        let blocks = if repeats { r#"block ("\n" block)*"# } else { "block" };
        let answer = answer.map(|answer| format!(" | {answer}")).unwrap_or_default();
        self.with_calls(&format!("start: {blocks}{answer}"), calls)
    }

    /// Feeds text to a matcher regardless of how it was tokenized. Returns whether it fits.
    pub fn catch_up(matcher: &mut Matcher, text: &str) -> bool {
        let Ok(vocabulary) = matcher.tok_env() else { return false };
        matcher.consume_tokens(&vocabulary.tokenize(text)).is_ok()
    }

    /// Only if the whole fails is each parameter tried alone, so that an awkward one loosens only itself.
    fn with_calls(&self, start: &str, calls: &Calls) -> Result<Arc<Matcher>, String> {
        let source = |usable: &dyn Fn(&str) -> bool| {
            format!(
                "{start}\n{}",
                lark::call_block(self.format.call_syntax(), &calls.tools, calls.single, usable)
            )
        };
        let strict = source(&|_| true);
        self.compile(strict.clone()).or_else(|_| {
            let compiles = |rule: &str| self.matcher(format!("start: {rule}")).is_ok();
            let loosened = self.compile(source(&compiles)).or_else(|_| self.compile(source(&|_| false)))?;
            self.compiled.insert(strict, loosened.clone(), 1);
            Ok(loosened)
        })
    }

    fn compile(&self, source: String) -> Result<Arc<Matcher>, String> {
        if let Some(matcher) = self.compiled.get(&source) {
            return Ok(matcher);
        }
        let matcher = Arc::new(self.matcher(source.clone())?);
        self.compiled.insert(source, matcher.clone(), 1);
        Ok(matcher)
    }

    fn matcher(&self, source: String) -> Result<Matcher, String> {
        let parser = self.factory()?.create_parser(TopLevelGrammar::from_lark(source));
        // Further lines quote the grammar, which the caller never wrote.
        let parser = parser.map_err(|error| error.to_string().lines().next().unwrap_or("").to_owned())?;
        Ok(Matcher::new(Ok(parser)))
    }
}

/// A mask is computed only after a sampled token was refused, too rarely for token slices to repay their cost.
fn new_factory(format: Arc<ChatFormat>) -> Result<ParserFactory, String> {
    let tokenizer = format.tokenizer();
    let size = tokenizer.vocabulary_size() as u32;
    let text_of = |id| if tokenizer.is_special(id) { Vec::new() } else { tokenizer.bytes(id).to_vec() };
    let mut words: Vec<_> = (0..size).map(text_of).collect();
    // Stop tokens are the guide's business, so the trie's own is one that no model has.
    words.push(b"\xff<end>".to_vec());
    let trie = TokTrie::from(&TokRxInfo::new(size + 1, size), &words);
    let vocabulary: TokEnv = Arc::new(Vocabulary { trie, format });
    let mut factory = ParserFactory::new(&vocabulary, InferenceCapabilities::default(), &[])
        .map_err(|error| error.to_string())?;
    factory.quiet().limits_mut().verbose_errors = false;
    factory.limits_mut().precompute_large_lexemes = false;
    Ok(factory)
}

struct Vocabulary {
    trie: TokTrie,
    format: Arc<ChatFormat>,
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// The model's own tokenization, unless that would change the bytes, as normalising or a control token does.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            let is_exact =
                |ids: &Vec<u32>| ids.iter().flat_map(|&id| self.trie.token(id)).eq(text.as_bytes());
            let ids = self.format.tokenizer().encode(text).ok().filter(is_exact);
            ids.unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
        })
    }
}
