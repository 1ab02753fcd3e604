//! Reaches the simulator as the product does: through cudarc, in a process that finds it as `libcuda.so`.

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUresult};
use std::ffi::{CString, c_void};
use std::{env, fs, mem::MaybeUninit, process::Command, ptr};

/// Set in the second process, to the file that takes its standard error.
const LOG: &str = "SIMULATED_TEST_LOG";

/// Runs the calling test again in a process of its own, with the simulator and these settings, and there runs `body`.
pub fn simulate(settings: &[(&str, &str)], body: impl FnOnce()) {
    if env::var_os(LOG).is_some() {
        return body();
    }
    let (program, folder) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    let log = folder.path().join("log");
    std::os::unix::fs::symlink(program.with_file_name("libgdfc_simulator.so"), folder.path().join("libcuda.so"))
        .unwrap();
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("GDFC_SIM_")) {
        command.env_remove(name);
    }
    command.args(["--exact", std::thread::current().name().unwrap(), "--include-ignored", "--nocapture"]);
    command.env("LD_LIBRARY_PATH", folder.path()).env(LOG, &log).envs(settings.iter().copied());
    let output = command.current_dir(&folder).stderr(fs::File::create(&log).unwrap()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}\n{}", fs::read_to_string(log).unwrap());
}

/// `simulate` with a context on one card.
pub fn on(card: &str, body: impl FnOnce()) {
    simulate(&[("GDFC_SIM_CARD", card)], || {
        enter(0);
        body();
    });
}

/// Calls a driver function and gives its status.
macro_rules! status {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the tests pass pointers to live values, and the simulator checks handles and device addresses.
        unsafe { cudarc::driver::sys::$function($($argument),*) }
    };
}

/// Calls a driver function that must succeed. With `out`, gives what it puts in its first argument.
macro_rules! driver {
    ($function:ident(out $(, $argument:expr)*)) => {
        $crate::harness::output(|out| $crate::harness::status!($function(out $(, $argument)*)))
    };
    ($($call:tt)*) => { $crate::harness::status!($($call)*).result().unwrap() };
}
pub(crate) use {driver, status};

pub fn output<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr()).result().unwrap();
    // SAFETY: a driver function that succeeds has written its result.
    unsafe { value.assume_init() }
}

/// Makes a device's context current.
pub fn enter(device: i32) {
    driver!(cuInit(0));
    let context = driver!(cuDevicePrimaryCtxRetain(out, device));
    driver!(cuCtxSetCurrent(context));
}

/// Asserts that a call failed with `code`, and that the line which the simulator printed has all these words.
#[track_caller]
pub fn assert_fault(status: CUresult, code: CUresult, words: &[&str]) {
    assert_eq!(status, code, "expected a fault with {words:?}");
    let log = fs::read_to_string(env::var_os(LOG).unwrap()).unwrap();
    let line = log.lines().last().unwrap();
    assert!(words.iter().all(|word| line.contains(word)), "{line:?} lacks one of {words:?}");
}

pub fn allocate(bytes: usize) -> u64 {
    driver!(cuMemAlloc_v2(out, bytes))
}

pub fn upload<T: Pod>(values: &[T]) -> u64 {
    let address = allocate(size_of_val(values));
    driver!(cuMemcpyHtoD_v2(address, values.as_ptr().cast(), size_of_val(values)));
    address
}

pub fn download<T: Pod>(address: u64, count: usize) -> Vec<T> {
    let mut values = vec![T::zeroed(); count];
    driver!(cuMemcpyDtoH_v2(values.as_mut_ptr().cast(), address, count * size_of::<T>()));
    values
}

/// A launch, to be changed field by field.
#[derive(Clone)]
pub struct Launch {
    pub function: sys::CUfunction,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    /// A narrower argument is the low bytes of its entry.
    pub arguments: Vec<u64>,
    /// Arguments to put among those, each with its final place.
    pub tensor_maps: Vec<(usize, sys::CUtensorMap)>,
}

impl Launch {
    pub fn of(image: &[u8], name: &str) -> Self {
        let (image, name) = ([image, &[0]].concat(), CString::new(name).unwrap());
        let module = driver!(cuModuleLoadData(out, image.as_ptr().cast()));
        let function = driver!(cuModuleGetFunction(out, module, name.as_ptr()));
        Self { function, grid: [1; 3], block: [32, 1, 1], shared: 0, arguments: Vec::new(), tensor_maps: Vec::new() }
    }

    /// One block of a kernel with this body; see `ptx`.
    pub fn body(body: &str, threads: u32, buffer: u64) -> Self {
        Self { block: [threads, 1, 1], arguments: vec![buffer], ..Self::of(ptx(80, "", body).as_bytes(), "test") }
    }

    pub fn run(&self) -> CUresult {
        let ([x, y, z], [width, height, depth], mut pointers) = (self.grid, self.block, self.pointers());
        let (arguments, stream, extra) = (pointers.as_mut_ptr(), ptr::null_mut(), ptr::null_mut());
        status!(cuLaunchKernel(self.function, x, y, z, width, height, depth, self.shared, stream, arguments, extra))
    }

    #[track_caller]
    pub fn passes(&self) {
        assert_eq!(self.run(), CUresult::CUDA_SUCCESS);
    }

    pub fn add_to(&self, graph: sys::CUgraph, after: &[sys::CUgraphNode]) -> sys::CUgraphNode {
        let mut pointers = self.pointers();
        let node = sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.function,
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.shared,
            kernelParams: pointers.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        };
        driver!(cuGraphAddKernelNode_v2(out, graph, after.as_ptr(), after.len(), &node))
    }

    fn pointers(&self) -> Vec<*mut c_void> {
        let mut all: Vec<_> = self.arguments.iter().map(|argument| ptr::from_ref(argument).cast_mut().cast()).collect();
        self.tensor_maps.iter().for_each(|(place, map)| all.insert(*place, ptr::from_ref(map).cast_mut().cast()));
        all
    }
}

/// The arguments of `cuTensorMapEncodeTiled` for halves, innermost axis first.
#[derive(Clone)]
pub struct Tensor {
    pub address: u64,
    pub sides: Vec<u64>,
    pub strides: Vec<u64>,
    pub box_sides: Vec<u32>,
    pub steps: Vec<u32>,
    /// 1, 2 and 3 are spans of 32, 64 and 128 bytes.
    pub swizzle: usize,
}

impl Tensor {
    pub fn dense(address: u64, sides: &[u64], box_sides: &[u32], swizzle: usize) -> Self {
        let strides = (1..sides.len()).map(|axis| 2 * sides[..axis].iter().product::<u64>()).collect();
        Self {
            address,
            sides: sides.into(),
            strides,
            box_sides: box_sides.into(),
            steps: vec![1; sides.len()],
            swizzle,
        }
    }

    pub fn encode(&self) -> sys::CUtensorMap {
        output(|map| self.encode_to(map))
    }

    pub fn encode_to(&self, map: *mut sys::CUtensorMap) -> CUresult {
        use sys::CUtensorMapSwizzle::*;
        let swizzles = [
            CU_TENSOR_MAP_SWIZZLE_NONE,
            CU_TENSOR_MAP_SWIZZLE_32B,
            CU_TENSOR_MAP_SWIZZLE_64B,
            CU_TENSOR_MAP_SWIZZLE_128B,
        ];
        status!(cuTensorMapEncodeTiled(
            map,
            sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
            self.sides.len() as u32,
            self.address as *mut c_void,
            self.sides.as_ptr(),
            self.strides.as_ptr(),
            self.box_sides.as_ptr(),
            self.steps.as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzles[self.swizzle],
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
        ))
    }
}

pub fn launch_graph(graph: sys::CUgraph) -> CUresult {
    let executable = driver!(cuGraphInstantiateWithFlags(out, graph, 0));
    status!(cuGraphLaunch(executable, ptr::null_mut()))
}

/// A kernel `test` of one pointer. Its body finds that in `%buffer`, the thread's index in `%t` and the block's in
/// `%b`, and the address of the thread's own word in `%global` and, within 512 bytes of `tile`, in `%shared`.
pub fn ptx(architecture: u32, directives: &str, body: &str) -> String {
    format!(
        r#".version 8.0
        .target sm_{architecture}
        .address_size 64
        .extern .shared .align 16 .b8 dynamic[];
        .entry test(.param .u64 buffer) {directives} {{
            .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>, %t, %b, %shared; .reg .b64 %d<8>, %buffer, %global;
            .shared .align 16 .b8 tile[512];
            .shared .align 16 .b8 neighbour[512];
            ld.param.u64 %buffer, [buffer];
            mov.u32 %t, %tid.x;
            mov.u32 %b, %ctaid.x;
            mad.wide.u32 %global, %t, 4, %buffer;
            mad.lo.u32 %shared, %t, 4, tile;
            .loc 1 42 0
            {body}
            ret;
        }}
        .file 1 "kernels/planted.cu""#
    )
}
