//! Functions, graphs and events. Each keeps its context alive.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::{result, sys};
use inboard_backend::Result;

use super::{Card, Context, fetch};

/// The part of a processor's shared memory that the system keeps for each block.
const RESERVED_SHARED_BYTES: u32 = 1 << 10;

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub threads: u32,
    pub shared_bytes: u32,
}

pub struct Function {
    context: Rc<Context>,
    handle: sys::CUfunction,
}

impl Function {
    /// Loads `ptx`, which the driver compiles or finds in its cache, and gives the functions with these names.
    pub fn load<'a>(
        context: &Rc<Context>,
        ptx: &CStr,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<Self>> {
        // SAFETY: PTX is text that ends in a zero byte.
        let module = context.call(|| unsafe { result::module::load_data(ptx.as_ptr().cast()) })?;
        let find = |name: &str| {
            let name = CString::new(name).map_err(|error| context.failure(error.to_string()))?;
            // SAFETY: the module lives as long as the context.
            let handle = context.call(|| unsafe { result::module::get_function(module, name) })?;
            Ok(Self { context: Rc::clone(context), handle })
        };
        names.map(find).collect()
    }

    pub fn allow_most_shared_memory(&self, card: &Card) -> Result<()> {
        use sys::CUfunction_attribute::{
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as DYNAMIC,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as STATIC,
        };
        let most = (card.shared_bytes_per_processor - RESERVED_SHARED_BYTES) as i32;
        // SAFETY: the function lives as long as the context.
        self.context.call(|| unsafe {
            let taken = result::function::get_function_attribute(self.handle, STATIC)?;
            result::function::set_function_attribute(self.handle, DYNAMIC, most - taken)
        })
    }

    /// With `overlap`, the kernel may start before the previous one has ended.
    ///
    /// # Safety
    ///
    /// `arguments` have the number and sizes of the kernel's parameters.
    pub unsafe fn launch(&self, geometry: Geometry, arguments: &[&[u8]], overlap: bool) -> Result<()> {
        let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
        value.programmaticStreamSerializationAllowed = 1;
        let id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        let mut attribute = sys::CUlaunchAttribute { id, pad: [0; 4], value };
        let config = sys::CUlaunchConfig {
            gridDimX: geometry.grid[0],
            gridDimY: geometry.grid[1],
            gridDimZ: geometry.grid[2],
            blockDimX: geometry.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: geometry.shared_bytes,
            hStream: self.context.stream,
            attrs: &raw mut attribute,
            numAttrs: overlap.into(),
        };
        let mut pointers: Vec<*mut c_void> =
            arguments.iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect();
        // SAFETY: the driver copies each parameter's size from its argument before it returns.
        self.context.call(|| unsafe {
            sys::cuLaunchKernelEx(&config, self.handle, pointers.as_mut_ptr(), null_mut()).result()
        })
    }
}

pub struct Graph {
    context: Rc<Context>,
    handle: sys::CUgraphExec,
}

impl Graph {
    /// Records what `enqueue` launches, without running it.
    pub fn capture(context: &Rc<Context>, enqueue: impl FnOnce() -> Result<()>) -> Result<Self> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream lives as long as the context.
        context.call(|| unsafe { result::stream::begin_capture(context.stream, mode) })?;
        let enqueued = enqueue();
        // SAFETY: the graph is the one just captured, and its instance does not need it.
        let instance = context.call(|| unsafe {
            let graph = result::stream::end_capture(context.stream)?;
            let instance = fetch(null_mut(), |instance| sys::cuGraphInstantiateWithFlags(instance, graph, 0));
            result::graph::destroy(graph).and(instance)
        });
        enqueued.and(instance.map(|handle| Self { context: Rc::clone(context), handle }))
    }

    pub fn launch(&self) -> Result<()> {
        // SAFETY: both handles live as long as `self`.
        self.context.call(|| unsafe { result::graph::launch(self.handle, self.context.stream) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the driver lets a launch in flight finish first. A failure means that the context has
        // faulted, and the graph then goes with it.
        let _ = self.context.call(|| unsafe { result::graph::exec_destroy(self.handle) });
    }
}

/// A mark in the stream. The context frees it.
pub struct Event {
    context: Rc<Context>,
    handle: sys::CUevent,
}

impl Event {
    pub fn new(context: &Rc<Context>) -> Result<Self> {
        let handle = context.call(|| result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT))?;
        Ok(Self { context: Rc::clone(context), handle })
    }

    pub fn record(&self) -> Result<()> {
        // SAFETY: both handles live as long as `self`.
        self.context.call(|| unsafe { result::event::record(self.handle, self.context.stream) })
    }

    /// Returns at once if it was never recorded.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle lives as long as `self`.
        self.context.call(|| unsafe { result::event::synchronize(self.handle) })
    }

    pub fn seconds_since(&self, start: &Self) -> Result<f64> {
        self.wait()?;
        // SAFETY: the handles live as long as their owners.
        let milliseconds =
            self.context.call(|| unsafe { result::event::elapsed(start.handle, self.handle) })?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}
