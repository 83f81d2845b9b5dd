//! Builds [`Weights`] from any source of tensors, checking each against the layout.

use crate::layout::{Family, Layout, Part, Size, Slot};
use crate::{Attention, DeltaNet, Fault, FeedForward, Layer, Mixer, Mtp, Tensor, Weights};

/// Hands out tensors of exactly the sizes that the layout gives them, or fails.
pub(crate) trait Source {
    fn matrix(&mut self, slot: Slot, rows: usize, columns: usize) -> Result<Tensor, Fault>;
    /// In the form that [`Weights`] describes, whatever form the file uses.
    fn vector(&mut self, slot: Slot, len: usize) -> Result<Vec<f32>, Fault>;
}

pub(crate) fn assemble(
    layout: &Layout,
    source: &mut dyn Source,
    fingerprint: u128,
) -> Result<Weights, Fault> {
    layout.validate()?;
    let mut parts = Parts { layout, source, layer: None };
    let embedding = parts.matrix(Part::Embedding)?;
    let output = if layout.tied { embedding.clone() } else { parts.matrix(Part::Output)? };
    let norm = parts.vector(Part::FinalNorm)?;
    let layers = (0..layout.recurrent.len()).map(|layer| parts.layer(layer)).collect::<Result<_, _>>()?;
    let mtp = layout.mtp.then(|| assemble_mtp(layout, source)).transpose()?;
    Ok(Weights { config: layout.config.clone(), embedding, layers, norm, output, mtp, fingerprint })
}

pub(crate) fn assemble_mtp(layout: &Layout, source: &mut dyn Source) -> Result<Mtp, Fault> {
    let mut parts = Parts { layout, source, layer: Some(layout.mtp_layer()) };
    Ok(Mtp {
        embedding_norm: parts.vector(Part::MtpEmbeddingNorm)?,
        hidden_norm: parts.vector(Part::MtpHiddenNorm)?,
        combine: parts.matrix(Part::MtpCombine)?,
        norm: parts.vector(Part::MtpNorm)?,
        layer: parts.layer(layout.mtp_layer())?,
    })
}

/// Compares the dimensions in a file, outermost first, with what the model's settings call for.
pub(crate) fn check_dimensions(name: &str, found: &[usize], expected: &[usize]) -> Result<(), Fault> {
    // Writers differ in whether they keep outer axes of length one.
    let significant =
        |dimensions: &[usize]| dimensions.iter().copied().skip_while(|&len| len == 1).collect::<Vec<_>>();
    if significant(found) == significant(expected) {
        return Ok(());
    }
    Err(Fault::Damaged(format!("{name} has the shape {found:?} where its settings call for {expected:?}")))
}

struct Parts<'a> {
    layout: &'a Layout,
    source: &'a mut dyn Source,
    layer: Option<usize>,
}

impl Parts<'_> {
    fn matrix(&mut self, part: Part) -> Result<Tensor, Fault> {
        let Size::Matrix { rows, columns } = self.layout.size(part) else {
            unreachable!("{part:?} is a vector")
        };
        self.source.matrix(Slot { layer: self.layer, part }, rows, columns)
    }

    fn vector(&mut self, part: Part) -> Result<Vec<f32>, Fault> {
        let Size::Vector(len) = self.layout.size(part) else { unreachable!("{part:?} is a matrix") };
        let slot = Slot { layer: self.layer, part };
        let values = self.source.vector(slot, len)?;
        if !values.iter().all(|value| value.is_finite()) {
            return Err(Fault::Damaged(format!(
                "{} holds values that are not finite",
                self.layout.gguf_name(slot)
            )));
        }
        Ok(values)
    }

    fn layer(&mut self, layer: usize) -> Result<Layer, Fault> {
        self.layer = Some(layer);
        Ok(Layer {
            mixer_norm: self.vector(Part::MixerNorm)?,
            mixer: if self.layout.is_recurrent(layer) { self.delta_net()? } else { self.attention()? },
            feed_forward_norm: self.vector(Part::FeedForwardNorm)?,
            feed_forward: FeedForward {
                gate: self.matrix(Part::Gate)?,
                up: self.matrix(Part::Up)?,
                down: self.matrix(Part::Down)?,
            },
        })
    }

    fn attention(&mut self) -> Result<Mixer, Fault> {
        let normed = self.layout.family != Family::Llama;
        Ok(Mixer::Attention(Attention {
            query: self.matrix(Part::Query)?,
            key: self.matrix(Part::Key)?,
            value: self.matrix(Part::Value)?,
            output: self.matrix(Part::AttentionOutput)?,
            query_norm: normed.then(|| self.vector(Part::QueryNorm)).transpose()?,
            key_norm: normed.then(|| self.vector(Part::KeyNorm)).transpose()?,
        }))
    }

    fn delta_net(&mut self) -> Result<Mixer, Fault> {
        Ok(Mixer::DeltaNet(DeltaNet {
            qkv: self.matrix(Part::Qkv)?,
            z: self.matrix(Part::Z)?,
            a: self.matrix(Part::A)?,
            b: self.matrix(Part::B)?,
            output: self.matrix(Part::DeltaOutput)?,
            conv: self.vector(Part::Conv)?,
            decay: self.vector(Part::Decay)?,
            dt_bias: self.vector(Part::DtBias)?,
            norm: self.vector(Part::DeltaNorm)?,
        }))
    }
}
