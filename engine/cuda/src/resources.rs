//! What the engine's handles stand for.

use inboard_backend::{self as handle, BackendError, KvFormat, Region, Result, STEP_ROWS};
use inboard_models::{AttentionShape, DeltaShape, HeadOrder, Tensor};

use crate::device::Device;
use crate::driver::Address;
use crate::kernels::{Launch, argument};
use crate::layout::{Matrix, PANEL_ROWS};

/// A file's rows cross to the device in pieces of about this size.
const PIECE_BYTES: usize = 16 << 20;
const IQ3S_GRID_LEN: usize = 512;

#[derive(Debug, Clone, Copy)]
pub struct Buffer {
    pub address: Address,
    pub width: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Vector {
    pub address: Address,
    pub len: u32,
}

argument! {
    pub struct Cache {
        bytes: Address,
        pub kv_heads: u32,
        pub head_size: u32,
        pub quantized: u32,
        pub query_heads: u32,
    }
}

impl Cache {
    pub fn new(device: &mut Device, shape: &AttentionShape, format: KvFormat, pages: usize) -> Result<Self> {
        if ![64, 128, 256].contains(&shape.head_size) {
            let size = shape.head_size;
            return Err(BackendError::Unsupported(format!(
                "CUDA attention has no kernel for heads of {size}"
            )));
        }
        Ok(Self {
            bytes: device.allocate(pages * format.page_bytes(shape))?,
            kv_heads: shape.kv_heads as u32,
            head_size: shape.head_size as u32,
            quantized: (format == KvFormat::Q8).into(),
            query_heads: shape.query_heads as u32,
        })
    }

    pub fn placed_at(self, bytes: Address) -> Self {
        Self { bytes, ..self }
    }

    pub fn page_bytes(&self) -> usize {
        let (kv_heads, head_size) = (self.kv_heads as usize, self.head_size as usize);
        let format = if self.quantized == 0 { KvFormat::F16 } else { KvFormat::Q8 };
        format.page_bytes(&AttentionShape { query_heads: kv_heads, kv_heads, head_size, gated: false })
    }
}

argument! {
    pub struct Recurrent {
        slots: Address,
        pub key_heads: u32,
        pub value_heads: u32,
        tiled: u32,
        slot_floats: u32,
    }
}

impl Recurrent {
    pub fn new(device: &mut Device, shape: &DeltaShape, slots: usize) -> Result<Self> {
        let (key_heads, value_heads) = (shape.key_heads as u32, shape.value_heads as u32);
        let tiled = (shape.order == HeadOrder::Tiled).into();
        let unplaced = Self { key_heads, value_heads, tiled, ..Self::default() };
        // Each logged row ends in two gates a head, padded to whole 16-byte loads.
        let logged_row = shape.channels() + (2 * shape.value_heads).next_multiple_of(4);
        let slot_bytes = unplaced.committed_bytes() + STEP_ROWS * logged_row * size_of::<f32>();
        let slot_floats = (slot_bytes / size_of::<f32>()) as u32;
        Ok(Self { slots: device.allocate_zeroed(slots * slot_bytes)?, slot_floats, ..unplaced })
    }

    /// A slot's state and window.
    pub fn committed_bytes(&self) -> usize {
        const HEAD: usize = DeltaShape::HEAD_SIZE;
        let channels = (2 * self.key_heads + self.value_heads) as usize * HEAD;
        (self.value_heads as usize * HEAD * HEAD + (DeltaShape::CONV_WIDTH - 1) * channels) * size_of::<f32>()
    }
}

pub struct Resources {
    pub matrices: Vec<Matrix>,
    pub vectors: Vec<Vector>,
    pub buffers: Vec<Buffer>,
    pub caches: Vec<Cache>,
    /// Each with the convolution of the op that uses it, which settling needs too.
    pub recurrents: Vec<(Recurrent, Option<handle::Vector>)>,
    pub registers: Address,
    iq3s_grid: Address,
    /// Where a file's rows wait to be repacked, and its size.
    landing: Option<(Address, usize)>,
}

impl Resources {
    pub fn new(device: &mut Device) -> Result<Self> {
        let grid: Vec<[i8; 4]> = (0..IQ3S_GRID_LEN).map(inboard_models::iq3s_grid).collect();
        Ok(Self {
            matrices: Vec::new(),
            vectors: Vec::new(),
            buffers: Vec::new(),
            caches: Vec::new(),
            recurrents: Vec::new(),
            registers: device.allocate_zeroed(handle::REGISTERS * size_of::<u32>())?,
            iq3s_grid: device.allocate_with(bytemuck::cast_slice(&grid))?,
            landing: None,
        })
    }

    /// The file's bytes cross as they are, and the device repacks them.
    pub fn upload(&mut self, device: &mut Device, tensor: &Tensor) -> Result<Matrix> {
        let matrix = Matrix::shaped_like(tensor);
        let matrix = matrix.placed_at(device.allocate(matrix.bytes())?);
        let row_bytes = tensor.dtype.row_bytes(tensor.columns);
        let panel_bytes = row_bytes * PANEL_ROWS as usize;
        let piece_panels = (PIECE_BYTES / panel_bytes).clamp(1, u16::MAX.into());
        let piece_bytes = piece_panels * panel_bytes;
        let landing = self.landing(device, piece_bytes.min(tensor.bytes().len()))?;
        for (first_panel, piece) in (0u32..).step_by(piece_panels).zip(tensor.bytes().chunks(piece_bytes)) {
            device.upload(landing, piece)?;
            let rows = (piece.len() / row_bytes) as u32;
            let repack = Launch::new("repack", [matrix.chunks, rows.div_ceil(PANEL_ROWS)], 256);
            let repack = repack.with(landing).with(self.iq3s_grid).with(rows).with(first_panel).with(matrix);
            device.kernels.enqueue(&[repack], false)?;
        }
        tensor.release();
        Ok(matrix)
    }

    fn landing(&mut self, device: &mut Device, bytes: usize) -> Result<Address> {
        if let Some((address, _)) = self.landing.filter(|&(_, size)| size >= bytes) {
            return Ok(address);
        }
        self.end_uploads(device)?;
        Ok(self.landing.insert((device.allocate(bytes)?, bytes)).0)
    }

    pub fn end_uploads(&mut self, device: &mut Device) -> Result<()> {
        self.landing.take().map_or(Ok(()), |(address, size)| device.free(address, size))
    }

    /// A region's start and length.
    pub fn locate(&self, region: Region) -> (Address, usize) {
        match region {
            Region::Page { cache, page } => {
                let cache = &self.caches[cache.0];
                (cache.bytes + page as usize * cache.page_bytes(), cache.page_bytes())
            }
            Region::Slot { state, slot } => {
                let (state, _) = &self.recurrents[state.0];
                let slot_bytes = state.slot_floats as usize * size_of::<f32>();
                (state.slots + slot as usize * slot_bytes, state.committed_bytes())
            }
            Region::Rows { buffer, first, count } => {
                let buffer = &self.buffers[buffer.0];
                let row_bytes = buffer.width as usize * size_of::<f32>();
                (buffer.address + first as usize * row_bytes, count as usize * row_bytes)
            }
        }
    }
}
