"""Halide's names for systems, architectures and features. Each value is the word in a target string."""

from enum import Enum


class TargetOS(Enum):
    """A target's operating system.

    halidepy compiles for `Linux`, `OSX`, `Windows` and `Android`. The others can only be described.
    """

    OSUnknown = "os_unknown"
    Linux = "linux"
    Windows = "windows"
    OSX = "osx"
    Android = "android"
    IOS = "ios"
    QuRT = "qurt"
    NoOS = "noos"
    wasmrt = "wasmrt"


class TargetArch(Enum):
    """A target's family of processors.

    halidepy compiles for `X86` and `ARM`, with 64 bits. The others can only be described.
    """

    ArchUnknown = "arch_unknown"
    X86 = "x86"
    ARM = "arm"
    Hexagon = "hexagon"
    POWERPC = "powerpc"
    RISCV = "riscv"
    WebAssembly = "wasm"


class TargetFeature(Enum):
    """An instruction set, an interface to a GPU, or an option of the compiler, that a Target may name.

    All of Halide's are here, so that a schedule can ask about any. Compiling for one that we cannot honour raises, and
    `Target.supported` tells beforehand. A member's value is its word in a target's name. The usual ones are:

    - For x86: `SSE41`, `AVX`, `AVX2`, `FMA`, `F16C`, `AVX512` and its later forms, such as `AVX512_Skylake`.
    - For Arm: `ARMDotProd` and `ARMFp16`.
    - For GPUs: `OpenCL` and `CUDA`.
    - `StrictFloat` forbids fused multiply-add, and `NoAsserts` leaves out checks at run time.
    - `Profile` reports the time that each Func takes.
    - `TraceLoads`, `TraceStores` and `TraceRealizations` trace every Func.
    """

    JIT = "jit"
    Debug = "debug"
    EnableBacktraces = "enable_backtraces"
    NoAsserts = "no_asserts"
    NoBoundsQuery = "no_bounds_query"
    SSE41 = "sse41"
    AVX = "avx"
    AVX2 = "avx2"
    AVXVNNI = "avxvnni"
    FMA = "fma"
    FMA4 = "fma4"
    F16C = "f16c"
    ARMv7s = "armv7s"
    NoNEON = "no_neon"
    VSX = "vsx"
    POWER_ARCH_2_07 = "power_arch_2_07"
    CUDA = "cuda"
    CUDACapability30 = "cuda_capability_30"
    CUDACapability32 = "cuda_capability_32"
    CUDACapability35 = "cuda_capability_35"
    CUDACapability50 = "cuda_capability_50"
    CUDACapability61 = "cuda_capability_61"
    CUDACapability70 = "cuda_capability_70"
    CUDACapability75 = "cuda_capability_75"
    CUDACapability80 = "cuda_capability_80"
    CUDACapability86 = "cuda_capability_86"
    OpenCL = "opencl"
    CLDoubles = "cl_doubles"
    CLHalf = "cl_half"
    CLAtomics64 = "cl_atomics64"
    EGL = "egl"
    UserContext = "user_context"
    Profile = "profile"
    NoRuntime = "no_runtime"
    Metal = "metal"
    CPlusPlusMangling = "c_plus_plus_name_mangling"
    LargeBuffers = "large_buffers"
    HexagonDma = "hexagon_dma"
    HVX = "hvx"
    HVX_v62 = "hvx_v62"
    HVX_v65 = "hvx_v65"
    HVX_v66 = "hvx_v66"
    HVX_v68 = "hvx_v68"
    FuzzFloatStores = "fuzz_float_stores"
    SoftFloatABI = "soft_float_abi"
    MSAN = "msan"
    AVX512 = "avx512"
    AVX512_KNL = "avx512_knl"
    AVX512_Skylake = "avx512_skylake"
    AVX512_Cannonlake = "avx512_cannonlake"
    AVX512_SapphireRapids = "avx512_sapphirerapids"
    AVX512_Zen4 = "avx512_zen4"
    AVX512_Zen5 = "avx512_zen5"
    TraceLoads = "trace_loads"
    TraceStores = "trace_stores"
    TraceRealizations = "trace_realizations"
    TracePipeline = "trace_pipeline"
    D3D12Compute = "d3d12compute"
    StrictFloat = "strict_float"
    TSAN = "tsan"
    ASAN = "asan"
    CheckUnsafePromises = "check_unsafe_promises"
    EmbedBitcode = "embed_bitcode"
    EnableLLVMLoopOpt = "enable_llvm_loop_opt"
    WasmMvpOnly = "wasm_mvponly"
    WasmSimd128 = "wasm_simd128"
    WasmThreads = "wasm_threads"
    WasmBulkMemory = "wasm_bulk_memory"
    WebGPU = "webgpu"
    SVE = "sve"
    SVE2 = "sve2"
    ARMDotProd = "arm_dot_prod"
    ARMFp16 = "arm_fp16"
    LLVMLargeCodeModel = "llvm_large_code_model"
    RVV = "rvv"
    ARMv8a = "armv8a"
    ARMv81a = "armv81a"
    ARMv82a = "armv82a"
    ARMv83a = "armv83a"
    ARMv84a = "armv84a"
    ARMv85a = "armv85a"
    ARMv86a = "armv86a"
    ARMv87a = "armv87a"
    ARMv88a = "armv88a"
    ARMv89a = "armv89a"
    SanitizerCoverage = "sanitizer_coverage"
    ProfileByTimer = "profile_by_timer"
    SPIRV = "spirv"
    Vulkan = "vulkan"
    VulkanInt8 = "vk_int8"
    VulkanInt16 = "vk_int16"
    VulkanInt64 = "vk_int64"
    VulkanFloat16 = "vk_float16"
    VulkanFloat64 = "vk_float64"
    VulkanV10 = "vk_v10"
    VulkanV12 = "vk_v12"
    VulkanV13 = "vk_v13"
    Semihosting = "semihosting"
    AVX10_1 = "avx10_1"
    X86APX = "x86apx"
    Simulator = "simulator"
    FeatureEnd = "feature_end"
    HVX_128 = HVX


class TargetProcessorTune(Enum):
    """A target may name one, and it changes nothing: code for the host is tuned for the host's own processor."""

    TuneGeneric = "tune_generic"
    TuneK8 = "tune_k8"
    TuneK8_SSE3 = "tune_k8_sse3"
    TuneAMDFam10 = "tune_amdfam10"
    TuneBtVer1 = "tune_btver1"
    TuneBdVer1 = "tune_bdver1"
    TuneBdVer2 = "tune_bdver2"
    TuneBdVer3 = "tune_bdver3"
    TuneBdVer4 = "tune_bdver4"
    TuneBtVer2 = "tune_btver2"
    TuneZnVer1 = "tune_znver1"
    TuneZnVer2 = "tune_znver2"
    TuneZnVer3 = "tune_znver3"
    TuneZnVer4 = "tune_znver4"
    TuneZnVer5 = "tune_znver5"


class DeviceAPI(Enum):
    """Where code runs: on the host, or through an interface to a GPU.

    All of Halide's are here. Those that we compile for are `Host`, `CUDA` and `OpenCL`. `Default_GPU` stands for
    whichever the target names, and for OpenCL if it names both.
    """

    Host = "the host"
    Default_GPU = "the target's GPU"
    CUDA = "CUDA"
    Vulkan = "Vulkan"
    OpenCL = "OpenCL"
    Metal = "Metal"
    Hexagon = "Hexagon"
    vars()["None"] = "no device"  # Python's syntax has no other way to write that name.
