//! The `remote` and `resident` settings.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use inboard_server::RemoteConfig;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::ModelArgs;

pub const OUR_KEY: &str = "INBOARD_API_KEY";
const OPENAI_KEY: &str = "OPENAI_API_KEY";

#[derive(Default)]
pub struct ModelSettings {
    pub remote: RemoteSettings,
    pub resident: ResidentSettings,
    pub generation: GenerationConfig,
    pub env: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RemoteSettings {
    base_url: Option<String>,
    model: Option<String>,
    api_key_env: Option<String>,
    headers: BTreeMap<String, String>,
    context_tokens: Option<u32>,
    max_retries: Option<u32>,
}

/// What `model.generationConfig` says about the server at `--openai-base-url`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GenerationConfig {
    #[serde(rename = "extra_body")]
    extra_body: Map<String, Value>,
    custom_headers: BTreeMap<String, String>,
    /// In milliseconds.
    timeout: Option<f64>,
    max_retries: Option<u32>,
}

impl GenerationConfig {
    fn apply(&self, config: &mut RemoteConfig) {
        let timeout = self.timeout.and_then(|ms| Duration::try_from_secs_f64(ms / 1e3).ok());
        config.timeout = timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(config.timeout);
        config.max_retries = self.max_retries.unwrap_or(config.max_retries);
        config.headers.extend(self.custom_headers.clone());
        config.extra_body.clone_from(&self.extra_body);
    }
}

#[derive(Deserialize)]
#[serde(default)]
pub struct ResidentSettings {
    /// `None` means never.
    #[serde(rename = "idleMinutes", deserialize_with = "minutes_or_never")]
    pub idle_limit: Option<Duration>,
}

impl Default for ResidentSettings {
    fn default() -> Self {
        Self { idle_limit: Some(Duration::from_secs(15 * 60)) }
    }
}

fn minutes_or_never<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    if value.as_str().is_some_and(|word| word.eq_ignore_ascii_case("never")) {
        return Ok(None);
    }
    let limit = value.as_f64().and_then(|minutes| Duration::try_from_secs_f64(minutes * 60.0).ok());
    limit
        .map(Some)
        .ok_or_else(|| serde::de::Error::custom("idleMinutes must be a number of minutes or \"never\""))
}

impl ModelSettings {
    /// The variables that may hold our own keys, which no command of the agent should see.
    pub fn secret_variables(&self) -> Vec<String> {
        [OUR_KEY, OPENAI_KEY].map(str::to_owned).into_iter().chain(self.remote.api_key_env.clone()).collect()
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.env.get(name).filter(|value| !value.is_empty()).cloned()
    }

    /// The server that the flags or the settings name, if any. Each key goes only to its own server.
    pub(super) fn remote(&self, args: &ModelArgs) -> anyhow::Result<Option<RemoteConfig>> {
        let remote = &self.remote;
        let Some(url) = args.openai_base_url.as_ref().or(remote.base_url.as_ref()) else { return Ok(None) };
        let mut config = RemoteConfig::new(url);
        config.max_retries = remote.max_retries.unwrap_or(config.max_retries);
        config.model.clone_from(&args.local.model);
        config.context_tokens = args.local.context;
        config.api_key.clone_from(&args.openai_api_key);

        if remote.base_url.as_ref().is_some_and(|own| own.trim_end_matches('/') == url.trim_end_matches('/'))
        {
            config.model = config.model.or(remote.model.clone());
            config.context_tokens = config.context_tokens.or(remote.context_tokens);
            config.headers = remote.headers.clone().into_iter().collect();
            config.api_key = match (config.api_key, &remote.api_key_env) {
                (None, Some(name)) => Some(self.variable(name).with_context(|| {
                    format!("the setting remote.apiKeyEnv names the variable {name}, which is not set")
                })?),
                (key, _) => key.or_else(|| self.variable(OUR_KEY)),
            };
        }
        if args.openai_base_url.is_some() {
            self.generation.apply(&mut config);
            config.model =
                config.model.or_else(|| self.variable("OPENAI_MODEL").or(self.variable("QWEN_MODEL")));
            config.api_key = config.api_key.or_else(|| self.variable(OPENAI_KEY));
        }
        Ok(Some(config))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn settings(remote: Value) -> ModelSettings {
        let env =
            [(OPENAI_KEY, "openai"), ("GATEWAY_KEY", "gateway"), ("OPENAI_BASE_URL", "http://elsewhere")];
        ModelSettings {
            remote: serde_json::from_value(remote).unwrap(),
            resident: ResidentSettings::default(),
            generation: GenerationConfig::default(),
            env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
        }
    }

    #[test]
    fn the_environment_alone_sends_nothing_off_the_machine() {
        assert!(settings(json!({})).remote(&ModelArgs::default()).unwrap().is_none());
    }

    #[test]
    fn each_secret_goes_only_to_its_own_server() {
        let gateway =
            settings(json!({"baseUrl": "http://a/v1", "apiKeyEnv": "GATEWAY_KEY", "headers": {"X": "y"}}));
        let own = gateway.remote(&ModelArgs::default()).unwrap().unwrap();
        assert_eq!((own.api_key.as_deref(), own.headers.len()), (Some("gateway"), 1));

        let flag = ModelArgs { openai_base_url: Some("http://b/v1".into()), ..ModelArgs::default() };
        let other = gateway.remote(&flag).unwrap().unwrap();
        assert_eq!((other.api_key.as_deref(), other.headers.len()), (Some("openai"), 0));

        let keyless = settings(json!({"baseUrl": "http://a/v1"})).remote(&ModelArgs::default());
        assert_eq!(keyless.unwrap().unwrap().api_key, None);
    }

    #[test]
    fn the_idle_time_is_minutes_or_never() {
        let read = |value| {
            serde_json::from_value::<ResidentSettings>(json!({"idleMinutes": value})).map(|s| s.idle_limit)
        };
        assert_eq!(read(json!(0.5)).unwrap(), Some(Duration::from_secs(30)));
        assert_eq!(read(json!("Never")).unwrap(), None);
        assert!(read(json!(-1)).is_err() && read(json!("soon")).is_err());
    }
}
