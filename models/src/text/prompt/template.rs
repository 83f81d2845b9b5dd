//! A model's Jinja chat template, rendered as transformers renders it.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use regex::Regex;
use serde_json::{Map, Value};

use super::python;

const NAME: &str = "chat";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TemplateError(String);

impl From<Error> for TemplateError {
    fn from(error: Error) -> Self {
        Self(error.detail().map_or_else(|| error.to_string(), str::to_owned))
    }
}

pub struct Template {
    environment: Environment<'static>,
}

impl Template {
    pub fn new(source: &str) -> Result<Self, TemplateError> {
        let mut environment = Environment::new();
        environment.set_debug(false);
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", python::tojson);
        environment.add_filter("trim", python::trim);
        environment.add_function("raise_exception", |message: String| {
            Err::<String, _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        // Jinja reads every kind of line end as a newline.
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        environment.add_template_owned(NAME, without_generation_blocks(&source))?;
        Ok(Self { environment })
    }

    pub fn render(&self, variables: &Map<String, Value>) -> Result<String, TemplateError> {
        Ok(self.environment.get_template(NAME)?.render(Serde(variables))?)
    }
}

/// These blocks only mark text for training, so they become blocks that always render.
fn without_generation_blocks(source: &str) -> String {
    let tag = Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})").expect("the pattern is valid");
    let always = |found: &regex::Captures| {
        format!("{}{}{}", &found[1], if found.get(2).is_some() { "endif" } else { "if true" }, &found[3])
    };
    tag.replace_all(source, always).into_owned()
}
