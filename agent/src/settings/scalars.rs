//! Text that people write without quotes, as in `"env": {"PORT": 3000}`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, a number, true or false")]
enum Scalar {
    Text(String),
    Number(serde_json::Number),
    Switch(bool),
}

impl Scalar {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
            Self::Switch(on) => on.to_string(),
        }
    }
}

pub(crate) fn list<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<Scalar>::deserialize(input)?.into_iter().map(Scalar::into_text).collect())
}

pub(crate) fn map<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    let entries = BTreeMap::<String, Scalar>::deserialize(input)?;
    Ok(entries.into_iter().map(|(name, value)| (name, value.into_text())).collect())
}
