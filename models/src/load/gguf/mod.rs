//! GGUF files, whole or split. Matrices stay in the mapping.

mod header;
mod names;
mod settings;
mod vocabulary;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

use super::{Model, file_names, map, parent};
use crate::assemble::{Source, assemble, assemble_mtp, check_dimensions};
use crate::error::{At, quoted};
use crate::layout::{Family, Layout, Part, Slot};
use crate::{DeltaShape, Fault, MappedFile, ModelError, Mtp, Tensor};
use header::{Header, Value};
pub(crate) use names::GgufName;
use settings::Settings;
use vocabulary::Vocabulary;

pub(super) fn models_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(GgufName::models(&file_names(folder)?).map(|name| folder.join(name.full)).collect())
}

pub(super) fn open(path: &Path) -> Result<Model, ModelError> {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = GgufName::parse(&file_name);
    let mut paths = vec![path.to_owned()];
    if let Some(parts) = name.map(|name| name.parts()).filter(|parts| parts.len() > 1) {
        paths = parts.iter().map(|part| path.with_file_name(part)).collect();
    }
    let mut fingerprint = Xxh3::new();
    let files =
        paths.iter().map(|path| map(path, &mut fingerprint).at(path)).collect::<Result<Vec<_>, _>>()?;

    let header = Header::parse(&files[0]).at(&paths[0])?;
    let settings = Settings::new(&header).at(path)?;
    let parts = header.get("split.count", Value::count).at(path)?.unwrap_or(1);
    if parts > paths.len() {
        let advice =
            format!("this is one of {parts} parts, which must keep names like NAME-00001-of-{parts:05}.gguf");
        return Err(Fault::Foreign(advice)).at(path);
    }
    let mut tensors = read_tensors(&header, &files[0]).at(&paths[0])?;
    for (path, file) in paths.iter().zip(&files).skip(1) {
        tensors.extend(Header::parse(file).and_then(|header| read_tensors(&header, file)).at(path)?);
    }

    let vocabulary = Vocabulary::read(&header).at(path)?;
    let layout = read_layout(&settings, &vocabulary, &tensors).at(path)?;
    let mut weights = assemble(&layout, &mut Tensors { layout: &layout, tensors }, 0).at(path)?;
    if let (Family::Qwen35, false, Some(name)) = (layout.family, layout.mtp, name) {
        weights.mtp = mtp_beside(parent(path), name, &layout, &mut fingerprint)?;
    }
    weights.fingerprint = fingerprint.digest128();
    let chat = vocabulary.chat_assets(&header).at(path)?;
    Ok(Model::new(name.map_or(&*file_name, |name| name.stem).to_owned(), layout.family, weights, chat))
}

/// Looks in the start of a file for anything unsupported. Other faults may be due to the missing rest.
pub(crate) fn check_front(front: &[u8]) -> Result<(), Fault> {
    let checked = Header::parse(front).and_then(|header| {
        Settings::new(&header)?;
        header.tensors.iter().try_for_each(|(name, info)| info.dtype(name).map(drop))?;
        Vocabulary::read(&header)?.chat_assets(&header)
    });
    match checked {
        Err(fault @ Fault::Unsupported(_)) => Err(fault),
        _ => Ok(()),
    }
}

/// A tensor as a matrix whose rows are its innermost axis, and its dimensions.
type Stored = HashMap<String, (Tensor, Vec<usize>)>;

fn read_tensors(header: &Header, file: &MappedFile) -> Result<Stored, Fault> {
    let mut tensors = Stored::new();
    for (name, info) in &header.tensors {
        let dtype = info.dtype(name)?;
        let (&columns, outer) = info.dimensions.split_last().unwrap_or((&1, &[]));
        if !columns.is_multiple_of(dtype.block_len()) {
            return Err(Fault::Damaged(format!(
                "the rows of {} are not whole {} blocks",
                quoted(name),
                dtype.name()
            )));
        }
        let rows = outer.iter().fold(1, |rows: usize, len| rows.saturating_mul(*len));
        let tensor = Tensor::mapped(dtype, rows, columns, file, info.offset).ok_or(Fault::Truncated)?;
        tensors.insert((*name).to_owned(), (tensor, info.dimensions.clone()));
    }
    Ok(tensors)
}

fn read_layout(settings: &Settings, vocabulary: &Vocabulary, tensors: &Stored) -> Result<Layout, Fault> {
    if let Some(bias) =
        tensors.keys().filter(|name| name.ends_with(".bias") && !name.ends_with("ssm_dt.bias")).min()
    {
        return Err(Fault::Unsupported(format!("a model with biases, such as {},", quoted(bias))));
    }
    let mut layout = settings.layout(vocabulary.tokens.len(), vocabulary.rows)?;
    let has = |layer, part| tensors.contains_key(&layout.gguf_name(Slot { layer, part }));
    if has(Some(layout.mtp_layer()), Part::MtpCombine) && !has(Some(0), Part::MixerNorm) {
        return Err(Fault::Foreign("this is only an MTP head; name the model's own file".into()));
    }
    (layout.tied, layout.mtp) = (!has(None, Part::Output), has(Some(layout.mtp_layer()), Part::MtpCombine));
    // Llama 3's scaling is stored as a divisor for each frequency.
    if let Some((divisors, dimensions)) = tensors.get("rope_freqs.weight") {
        let frequencies = &mut layout.config.rope.frequencies;
        check_dimensions("rope_freqs.weight", dimensions, &[frequencies.len()])?;
        frequencies.iter_mut().zip(divisors.to_f32()).for_each(|(frequency, divisor)| *frequency /= divisor);
    }
    Ok(layout)
}

/// Publishers who leave the MTP head out offer it as `mtp-NAME.gguf`, some in a folder named `MTP`.
fn mtp_beside(
    folder: &Path,
    model: GgufName,
    layout: &Layout,
    fingerprint: &mut Xxh3,
) -> Result<Option<Mtp>, ModelError> {
    let found = ["", "MTP", "../MTP"].into_iter().map(|inner| folder.join(inner)).find_map(|folder| {
        let names = file_names(&folder).ok()?;
        Some(folder.join(model.mtp_among(&names)?))
    });
    let Some(path) = found else { return Ok(None) };
    let file = map(&path, fingerprint).at(&path)?;
    let tensors = Header::parse(&file).and_then(|header| read_tensors(&header, &file)).at(&path)?;
    assemble_mtp(layout, &mut Tensors { layout, tensors }).map(Some).at(&path)
}

struct Tensors<'a> {
    layout: &'a Layout,
    tensors: Stored,
}

impl Tensors<'_> {
    fn take(&mut self, slot: Slot, expected: &[usize]) -> Result<Tensor, Fault> {
        let name = self.layout.gguf_name(slot);
        let (tensor, found) =
            self.tensors.remove(&name).ok_or_else(|| Fault::Damaged(format!("{name} is missing")))?;
        check_dimensions(&name, &found, expected)?;
        Ok(tensor)
    }
}

impl Source for Tensors<'_> {
    fn matrix(&mut self, slot: Slot, rows: usize, columns: usize) -> Result<Tensor, Fault> {
        self.take(slot, &[rows, columns])
    }

    fn vector(&mut self, slot: Slot, len: usize) -> Result<Vec<f32>, Fault> {
        let columns = if slot.part == Part::Conv { DeltaShape::CONV_WIDTH } else { len };
        Ok(self.take(slot, &[len / columns, columns])?.to_f32())
    }
}
