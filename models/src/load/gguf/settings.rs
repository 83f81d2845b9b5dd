//! Reads a model's layout from a GGUF's metadata.

use super::header::{Header, Value};
use crate::layout::{Family, Layout, MAX_LAYERS, hybrid_layers, rope_frequencies};
use crate::load::{unscaled_context, unsupported_architecture};
use crate::{AttentionShape, Config, DeltaShape, Fault, HeadOrder, Rope, RopePairs};

pub(super) struct Settings<'a> {
    header: &'a Header<'a>,
    architecture: &'a str,
    pub family: Family,
}

impl<'a> Settings<'a> {
    pub fn new(header: &'a Header<'a>) -> Result<Self, Fault> {
        let architecture = header.require("general.architecture", Value::text)?;
        let family = match architecture {
            "qwen35" => Family::Qwen35,
            "qwen3" => Family::Qwen3,
            "llama" => Family::Llama,
            "clip" => return Err(Fault::Foreign("this is a vision projector, not the model itself".into())),
            other => return Err(unsupported_architecture(other)),
        };
        let settings = Self { header, architecture, family };
        if settings.get("expert_count", Value::count)?.is_some_and(|experts| experts > 1) {
            return Err(Fault::Unsupported("a mixture of experts (MoE)".into()));
        }
        Ok(settings)
    }

    fn get<T>(&self, key: &str, read: impl FnOnce(Value<'a>) -> Option<T>) -> Result<Option<T>, Fault> {
        self.header.get(&format!("{}.{key}", self.architecture), read)
    }

    fn require<T>(&self, key: &str, read: impl FnOnce(Value<'a>) -> Option<T>) -> Result<T, Fault> {
        self.header.require(&format!("{}.{key}", self.architecture), read)
    }

    /// Whether the output matrix and the MTP head exist is for the caller to fill in from the tensors.
    pub fn layout(&self, vocabulary: usize, token_rows: usize) -> Result<Layout, Fault> {
        let hidden = self.require("embedding_length", Value::count)?;
        let query_heads = self.require("attention.head_count", Value::count)?;
        let attention = AttentionShape {
            query_heads,
            kv_heads: self.get("attention.head_count_kv", Value::count)?.unwrap_or(query_heads),
            head_size: self.get("attention.key_length", Value::count)?.unwrap_or(hidden / query_heads.max(1)),
            gated: self.family == Family::Qwen35,
        };
        let (rope, context) = self.rope_and_context(attention.head_size)?;
        let config = Config {
            hidden,
            vocabulary,
            context,
            norm_epsilon: self.require("attention.layer_norm_rms_epsilon", Value::float)? as f32,
            attention,
            rope,
            delta: (self.family == Family::Qwen35).then(|| self.delta()).transpose()?,
        };
        let feed_forward = self.require("feed_forward_length", Value::count)?;
        let recurrent = self.recurrent_layers()?;
        Ok(Layout {
            family: self.family,
            config,
            recurrent,
            feed_forward,
            token_rows,
            tied: false,
            mtp: false,
        })
    }

    fn recurrent_layers(&self) -> Result<Vec<bool>, Fault> {
        let blocks = self.require("block_count", Value::count)?;
        let layers = blocks.saturating_sub(self.get("nextn_predict_layers", Value::count)?.unwrap_or(0));
        if layers > MAX_LAYERS {
            return Err(Fault::Damaged(format!("it claims {layers} layers")));
        }
        if self.family != Family::Qwen35 {
            return Ok(vec![false; layers]);
        }
        let listed =
            |value: Value| Some(value.list(|flag| Some(flag.count()? != 0))?.get(..layers)?.to_vec());
        let interval = self.get("full_attention_interval", Value::count)?.unwrap_or(4);
        Ok(self.get("attention.recurrent_layers", listed)?.unwrap_or_else(|| hybrid_layers(layers, interval)))
    }

    fn delta(&self) -> Result<DeltaShape, Fault> {
        for (key, supported) in
            [("ssm.state_size", DeltaShape::HEAD_SIZE), ("ssm.conv_kernel", DeltaShape::CONV_WIDTH)]
        {
            let found = self.require(key, Value::count)?;
            if found != supported {
                return Err(Fault::Unsupported(format!("a DeltaNet with {key} = {found}")));
            }
        }
        Ok(DeltaShape {
            key_heads: self.require("ssm.group_count", Value::count)?,
            value_heads: self.require("ssm.time_step_rank", Value::count)?,
            order: HeadOrder::Tiled,
        })
    }

    fn rope_and_context(&self, head_size: usize) -> Result<(Rope, usize), Fault> {
        let base = self.get("rope.freq_base", Value::float)?.unwrap_or(10_000.0);
        let mut frequencies =
            rope_frequencies(base, self.get("rope.dimension_count", Value::count)?.unwrap_or(head_size));
        let mut context = self.require("context_length", Value::count)?;
        match self.get("rope.scaling.type", Value::text)?.unwrap_or("linear") {
            "none" => {}
            "linear" => {
                let factor = self.get("rope.scaling.factor", Value::float)?.filter(|factor| *factor != 0.0);
                frequencies.iter_mut().for_each(|frequency| *frequency /= factor.unwrap_or(1.0) as f32);
            }
            other => {
                let original = self.get("rope.scaling.original_context_length", Value::count)?;
                context = unscaled_context(self.family, other, original)?;
            }
        }
        let pairs = if self.family == Family::Llama { RopePairs::Adjacent } else { RopePairs::Halves };
        Ok((Rope { frequencies, pairs }, context))
    }
}
