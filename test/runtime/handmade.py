"""Programs made without the compiler, from two kernels written out for each target.

`add` is `out[i] = a[i] + b[i]`, and `take` is `out[i] = table[indices[i]]`. A tile is one element.
"""

from ferrule.runtime.plan import Buffer, Entry, Kernel, Launch, Program, TensorSpec

LLVM_KERNEL = """
llvm.func @{name}(%buffers: !llvm.ptr, %sizes: !llvm.ptr, %workgroup: i64, %workgroups: i64) {{
  %all = llvm.load %buffers : !llvm.ptr -> !llvm.array<3 x ptr>
  %a = llvm.extractvalue %all[0] : !llvm.array<3 x ptr>
  %b = llvm.extractvalue %all[1] : !llvm.array<3 x ptr>
  %out = llvm.extractvalue %all[2] : !llvm.array<3 x ptr>
  %n = llvm.load %sizes : !llvm.ptr -> i64
  llvm.br ^test(%workgroup : i64)
^test(%i: i64):
  %more = llvm.icmp "slt" %i, %n : i64
  llvm.cond_br %more, ^body, ^done
^body:
  %at_b = llvm.getelementptr %b[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
  %at_out = llvm.getelementptr %out[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
  {body}
  llvm.store %value, %at_out : f32, !llvm.ptr
  llvm.br ^next
^next:
  %following = llvm.add %i, %workgroups : i64
  llvm.br ^test(%following : i64)
^done:
  llvm.return
}}"""
LLVM_ADD = """
  %at_a = llvm.getelementptr %a[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
  %x = llvm.load %at_a : !llvm.ptr -> f32
  %y = llvm.load %at_b : !llvm.ptr -> f32
  %value = llvm.fadd %x, %y : f32"""
LLVM_TAKE = """
  %narrow = llvm.load %at_b : !llvm.ptr -> i32
  %index = llvm.sext %narrow : i32 to i64
  %at_limit = llvm.getelementptr %sizes[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %limit = llvm.load %at_limit : !llvm.ptr -> i64
  %inside = llvm.icmp "ult" %index, %limit : i64
  llvm.cond_br %inside, ^read, ^fault
^fault:
  %at_word = llvm.getelementptr %buffers[3] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
  %word = llvm.load %at_word : !llvm.ptr -> !llvm.ptr
  %one = llvm.mlir.constant(1 : i32) : i32
  llvm.store %one, %word : i32, !llvm.ptr
  llvm.br ^next
^read:
  %at_a = llvm.getelementptr %a[%index] : (!llvm.ptr, i64) -> !llvm.ptr, f32
  %value = llvm.load %at_a : !llvm.ptr -> f32"""

WGSL_KERNEL = """
{bindings}
@compute @workgroup_size(1)
fn {name}(@builtin(workgroup_id) workgroup: vec3u, @builtin(num_workgroups) workgroups: vec3u) {{
  for (var i = workgroup.x + sizes[0]; i < sizes[1]; i += workgroups.x) {{ {body} }}
}}"""
WGSL_TAKE = "if b[i] < sizes[2] { out[i] = a[b[i]]; } else { fault[0] = 1; }"

PTX_KERNEL = """
.version 7.0
.target sm_80
.address_size 64
.entry {name}(.param .u64 a, .param .u64 b, .param .u64 out, {parameters}) {{
  .reg .u64 %a, %b, %out, %n, %i, %step, %at, %index, %limit;
  .reg .f32 %x, %y;
  .reg .pred %p;
  ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u64 %out, [out]; ld.param.u64 %n, [n];
  cvt.u64.u32 %i, %ctaid.x; cvt.u64.u32 %step, %nctaid.x;
TEST:
  setp.ge.u64 %p, %i, %n; @%p ret;
  mad.lo.u64 %at, %i, 4, %b;
  {body}
  mad.lo.u64 %at, %i, 4, %out; st.f32 [%at], %x;
NEXT:
  add.u64 %i, %i, %step; bra TEST;
}}"""
PTX_ADD = "ld.f32 %y, [%at]; mad.lo.u64 %at, %i, 4, %a; ld.f32 %x, [%at]; add.f32 %x, %x, %y;"
PTX_TAKE = """
  ld.s32 %index, [%at]; ld.param.u64 %limit, [limit]; setp.ge.u64 %p, %index, %limit;
  ld.param.u64 %at, [fault]; @%p st.u32 [%at], 1; @%p bra NEXT;
  mad.lo.u64 %at, %index, 4, %a; ld.f32 %x, [%at];"""


def wgsl(name, body, **buffers):
    bindings = "\n".join(
        f"@group(0) @binding({position}) var<storage, read_write> {buffer}: array<{element}>;"
        for position, (buffer, element) in enumerate(buffers.items())
    )
    return WGSL_KERNEL.format(name=name, body=body, bindings=bindings)


BINARIES = {
    "cpu": (
        LLVM_KERNEL.format(name="add", body=LLVM_ADD).encode(),
        LLVM_KERNEL.format(name="take", body=LLVM_TAKE).encode(),
    ),
    # wgpu takes text in the place of SPIR-V.
    "wgpu": (
        wgsl("add", "out[i] = a[i] + b[i];", a="f32", b="f32", out="f32", sizes="u32"),
        wgsl("take", WGSL_TAKE, a="f32", b="u32", out="f32", fault="u32", sizes="u32"),
    ),
    "cuda": (
        PTX_KERNEL.format(name="add", body=PTX_ADD, parameters=".param .u64 n").encode(),
        PTX_KERNEL.format(
            name="take", body=PTX_TAKE, parameters=".param .u64 fault, .param .u64 n, .param .u64 limit"
        ).encode(),
    ),
}

ADD, TAKE, ADD_FOUR = range(3)
KERNELS = (
    Kernel("add", 0, tiles="n", max_workgroups=64, threads=1, shared_bytes=0, sizes=("n",)),
    Kernel("take", 1, tiles="n", max_workgroups=64, threads=1, shared_bytes=0, sizes=("n", "rows"), may_fault=True),
    Kernel("add", 0, tiles=4, max_workgroups=64, threads=1, shared_bytes=0, sizes=("4",)),
)
VECTOR, FOUR = TensorSpec(("n",), "float32"), TensorSpec((4,), "float32")


def launch(kernel, buffers):
    """`launch(ADD, "input0 input1 output0")`"""
    return Launch(kernel, tuple(Buffer(name[:-1], int(name[-1])) for name in buffers.split()), ("model.py:1:1",))


def entry(name, inputs, outputs, *launches, **fields):
    defaults = {"nesting": None, "requirements": (), "temporaries": (), "prepared": (), "preparations": ()}
    return Entry(name, tuple(inputs), tuple(outputs), launches=launches, **(defaults | fields))


def program(target, *entries, kernels=KERNELS, weights=None, constants=None):
    family = target.partition(":")[0]
    full_name = "cuda:sm_80" if target == "cuda" else target
    return Program(full_name, BINARIES[family], kernels, entries, weights or {}, constants or {})


def add(**fields):
    return entry("add", [VECTOR, VECTOR], [VECTOR], launch(ADD, "input0 input1 output0"), **fields)


def take():
    inputs = [TensorSpec(("rows",), "float32"), TensorSpec(("n",), "int32")]
    return entry("take", inputs, [VECTOR], launch(TAKE, "input0 input1 output0"))


def multiples(**fields):
    """Gives 4x and 6x, through two temporaries."""
    return entry(
        "multiples",
        [VECTOR],
        [VECTOR, VECTOR],
        launch(ADD, "input0 input0 temporary0"),
        launch(ADD, "temporary0 temporary0 temporary1"),
        launch(ADD, "temporary0 temporary1 output1"),
        launch(ADD, "temporary0 temporary0 output0"),
        temporaries=((4, "4 * n"), ("n * 8 // 2",)),
        **fields,
    )


def biased(target, **fields):
    """Gives x + (w + c), where the sum of the weight and the constant is prepared once."""
    main = entry(
        "main",
        [FOUR],
        [FOUR],
        launch(ADD_FOUR, "input0 prepared0 output0"),
        prepared=(16,),
        preparations=(launch(ADD_FOUR, "weight0 weight1 prepared0"),),
    )
    return program(target, main, weights={"w": FOUR, "c": FOUR}, **fields)
