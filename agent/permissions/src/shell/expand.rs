//! Word expansion: as far as the text determines it, and following every command that it runs.

use brush_parser::ast::UnexpandedArithmeticExpr;
use brush_parser::word::{
    Parameter, ParameterExpr, ParameterTransformOp, SpecialParameter, TildeExpr, WordPiece,
};

use super::state::{Arg, Certainty, State, Value};
use super::syntax::{self, Quotes};
use super::walk::{Walker, is_name};
use super::{braces, glob};

/// One argument in the making.
#[derive(Default)]
struct Field {
    text: String,
    /// The text with its quoted glob characters escaped.
    pattern: String,
    has_wildcard: bool,
    /// Quotes make a field exist even when it is empty.
    exists: bool,
    doubt: Option<Certainty>,
    /// Whether the unknown pieces are all integers.
    numeric: bool,
}

impl Field {
    fn push_quoted(&mut self, text: &str) {
        self.exists = true;
        self.text.push_str(text);
        for c in text.chars() {
            if "*?[]\\!^".contains(c) {
                self.pattern.push('\\');
            }
            self.pattern.push(c);
        }
    }

    fn push_bare(&mut self, text: &str) {
        self.exists |= !text.is_empty();
        self.text.push_str(text);
        self.pattern.push_str(text);
        self.has_wildcard |= text.contains(['*', '?']) || (text.contains(']') && self.pattern.contains('['));
    }

    fn push_unknown(&mut self, value: &Value, splits: bool) {
        self.exists = true;
        let is_number = *value == Value::Number;
        self.numeric = is_number && (self.doubt.is_none() || self.numeric);
        let starts_plainly = !self.text.is_empty() && !self.text.starts_with(['-', '*', '?', '[']);
        self.doubt = Some(match self.doubt {
            _ if splits && !is_number => Certainty::Words,
            Some(doubt) => doubt,
            None if starts_plainly => Certainty::Operand,
            None => Certainty::Word,
        });
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Context {
    /// Unquoted in an argument: results are split and globbed.
    Argument,
    /// Unquoted in an assignment or a test.
    Scalar,
    Quoted,
}

impl Walker {
    /// The arguments that a word becomes.
    pub fn expand(&mut self, word: &str, state: &mut State) -> Vec<Arg> {
        let unknown = |certainty| Arg { text: word.to_owned(), certainty };
        let Some(alternatives) = braces::expand(word) else {
            self.expand_value(word, state);
            return vec![unknown(Certainty::Words)];
        };
        let mut args = Vec::new();
        for alternative in alternatives {
            for field in self.fields(&alternative, Quotes::Active, Context::Argument, state) {
                match field.doubt {
                    Some(Certainty::Word) if field.has_wildcard => args.push(unknown(Certainty::Words)),
                    Some(certainty) => args.push(unknown(certainty)),
                    // Bash expands `~` in any word that looks like an assignment.
                    None if field.text.contains("=~") && word.split('=').next().is_some_and(is_name) => {
                        args.push(unknown(Certainty::Operand));
                    }
                    None if field.has_wildcard => {
                        args.extend(glob::expand(self, &field.pattern, field.text, state))
                    }
                    None if field.exists => args.push(Arg::known(field.text)),
                    None => {}
                }
            }
        }
        args
    }

    /// The value of a word where bash neither splits nor globs.
    pub fn expand_value(&mut self, word: &str, state: &mut State) -> Value {
        match self.fields(word, Quotes::Active, Context::Scalar, state).pop() {
            Some(field) if word.contains(":~") && field.text.contains(":~") => Value::Unknown,
            Some(Field { doubt: None, text, .. }) => Value::text(&text),
            Some(Field { numeric: true, text, .. }) if text.is_empty() => Value::Number,
            _ => Value::Unknown,
        }
    }

    /// Follows the expansions in text whose quotes may not protect them.
    pub fn scan(&mut self, text: &str, state: &mut State) {
        if text.contains(['$', '`']) {
            self.fields(text, Quotes::Literal, Context::Quoted, state);
        }
    }

    fn fields(&mut self, word: &str, quotes: Quotes, context: Context, state: &mut State) -> Vec<Field> {
        let mut fields = vec![Field::default()];
        if !self.spend(1 + word.len() / 64) {
            return fields;
        }
        match syntax::parse_word(word, quotes) {
            Ok(pieces) => self.pieces(word, &pieces, context, &mut fields, state),
            Err(why) => {
                self.analysis.give_up(word, why);
                fields[0].push_unknown(&Value::Unknown, true);
            }
        }
        fields
    }

    fn pieces(
        &mut self,
        word: &str,
        pieces: &[WordPiece],
        context: Context,
        fields: &mut Vec<Field>,
        state: &mut State,
    ) {
        for (index, piece) in pieces.iter().enumerate() {
            let Some(field) = fields.last_mut() else { return };
            match piece {
                WordPiece::Text(text) => {
                    if is_misread(text, pieces.get(index + 1), context) {
                        self.analysis.give_up(word, "a word in it has syntax that is not understood".into());
                    }
                    match context {
                        Context::Quoted => field.push_quoted(text),
                        _ => field.push_bare(text),
                    }
                }
                WordPiece::SingleQuotedText(text) => field.push_quoted(text),
                WordPiece::EscapeSequence(text) => field.push_quoted(text.strip_prefix('\\').unwrap_or(text)),
                WordPiece::AnsiCQuotedText(text) => match decode_ansi_c(text) {
                    Some(text) => field.push_quoted(&text),
                    None => field.push_unknown(&Value::Unknown, false),
                },
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    field.exists = true;
                    let inner: Vec<_> = inner.iter().map(|piece| piece.piece.clone()).collect();
                    self.pieces(word, &inner, Context::Quoted, fields, state);
                }
                WordPiece::TildeExpansion(tilde) => match (tilde, state.variable("HOME")) {
                    (TildeExpr::Home, Some(Value::Text(home))) => field.push_quoted(&home),
                    _ => field.push_unknown(&Value::Unknown, false),
                },
                _ => match self.substitute(word, piece, state) {
                    Value::Text(text) if context != Context::Argument => field.push_quoted(&text),
                    Value::Text(text) if state.variable("IFS").is_none() && !text.contains('\\') => {
                        self.spend(text.len() / 16);
                        let mut words = text.split([' ', '\t', '\n']);
                        field.push_bare(words.next().unwrap_or_default());
                        fields.extend(words.map(|word| {
                            let mut field = Field::default();
                            field.push_bare(word);
                            field
                        }));
                    }
                    // "$@" and "${list[@]}" make several words even in quotes.
                    value => field.push_unknown(&value, context == Context::Argument || word.contains('@')),
                },
            }
        }
    }

    /// The value of a parameter, command or arithmetic substitution.
    pub fn substitute(&mut self, word: &str, piece: &WordPiece, state: &mut State) -> Value {
        match piece {
            // On the line that opens a here-document, the tokenizer moves a substitution's words out of it.
            WordPiece::CommandSubstitution(value)
            | WordPiece::ArithmeticExpression(UnexpandedArithmeticExpr { value })
                if value.trim().is_empty() =>
            {
                self.analysis
                    .give_up(word, "it has an empty substitution, or one after `<<` on the same line".into());
            }
            WordPiece::ParameterExpansion(expression) => return self.parameter(word, expression, state),
            WordPiece::ArithmeticExpression(expression) => {
                self.arithmetic(&expression.value, state);
                return Value::Number;
            }
            WordPiece::CommandSubstitution(script) => drop(self.script(script, state.clone())),
            WordPiece::BackquotedCommandSubstitution(script) => {
                if script.contains('\\') {
                    self.obscure(word, "backslashes between backquotes change what runs; use $(…)");
                }
                self.script(script, state.clone());
            }
            _ => {}
        }
        Value::Unknown
    }

    fn parameter(&mut self, word: &str, expression: &ParameterExpr, state: &mut State) -> Value {
        use ParameterExpr as E;
        let (parameter, indirect, operands) = match expression {
            E::VariableNames { .. } | E::MemberKeys { .. } => return Value::Unknown,
            E::Parameter { parameter, indirect }
            | E::ParameterLength { parameter, indirect }
            | E::Substring { parameter, indirect, .. }
            | E::Transform { parameter, indirect, .. } => (parameter, indirect, [None, None]),
            E::UseDefaultValues { parameter, indirect, default_value: operand, .. }
            | E::AssignDefaultValues { parameter, indirect, default_value: operand, .. }
            | E::IndicateErrorIfNullOrUnset { parameter, indirect, error_message: operand, .. }
            | E::UseAlternativeValue { parameter, indirect, alternative_value: operand, .. }
            | E::RemoveSmallestSuffixPattern { parameter, indirect, pattern: operand }
            | E::RemoveLargestSuffixPattern { parameter, indirect, pattern: operand }
            | E::RemoveSmallestPrefixPattern { parameter, indirect, pattern: operand }
            | E::RemoveLargestPrefixPattern { parameter, indirect, pattern: operand }
            | E::UppercaseFirstChar { parameter, indirect, pattern: operand }
            | E::UppercasePattern { parameter, indirect, pattern: operand }
            | E::LowercaseFirstChar { parameter, indirect, pattern: operand }
            | E::LowercasePattern { parameter, indirect, pattern: operand } => {
                (parameter, indirect, [operand.as_ref(), None])
            }
            E::ReplaceSubstring { parameter, indirect, pattern, replacement, .. } => {
                (parameter, indirect, [Some(pattern), replacement.as_ref()])
            }
        };
        if *indirect || matches!(expression, E::Transform { op: ParameterTransformOp::PromptExpand, .. }) {
            self.obscure(word, "bash evaluates the value of the variable");
        }
        for operand in operands.into_iter().flatten() {
            if operand.contains("<(") || operand.contains(">(") {
                self.obscure(word, "it may start a process");
            }
            self.scan(operand, state);
        }
        if let Parameter::NamedWithIndex { index, .. } = parameter {
            self.arithmetic(index, state);
        }
        match (expression, parameter) {
            (E::Parameter { .. }, Parameter::Named(name)) => {
                return state.variable(name).unwrap_or(Value::Unknown);
            }
            (E::ParameterLength { .. }, _)
            | (
                E::Parameter { .. },
                Parameter::Special(
                    SpecialParameter::LastExitStatus
                    | SpecialParameter::PositionalParameterCount
                    | SpecialParameter::ProcessId,
                ),
            ) => return Value::Number,
            (
                E::AssignDefaultValues { .. },
                Parameter::Named(name) | Parameter::NamedWithIndex { name, .. },
            ) => {
                self.assign(name, Value::Unknown, state);
            }
            (E::Substring { offset, length, .. }, _) => {
                for bound in std::iter::once(offset).chain(length) {
                    self.arithmetic(&bound.value, state);
                }
            }
            _ => {}
        }
        Value::Unknown
    }
}

/// Whether the parser took for plain text something that bash would act on.
fn is_misread(text: &str, next: Option<&WordPiece>, context: Context) -> bool {
    let opens_expansion =
        text == "$" && matches!(next, Some(WordPiece::Text(next)) if next.starts_with(['(', '{', '[']));
    let has_operator = context == Context::Argument && text.contains([' ', '\n', ';', '&', '|', '<', '>']);
    opens_expansion || has_operator || text.contains('`')
}

/// The text of `$'…'`, for the everyday escapes.
fn decode_ansi_c(text: &str) -> Option<String> {
    let mut decoded = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        decoded.push(match c {
            '\\' => match chars.next()? {
                'n' => '\n',
                't' => '\t',
                'r' => '\r',
                c @ ('\\' | '\'' | '"') => c,
                _ => return None,
            },
            c => c,
        });
    }
    Some(decoded)
}
