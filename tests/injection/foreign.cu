// foreign.ptx is what NVRTC 12.4 makes of this, with --gpu-architecture=compute_80.
//
// Each thread has eight words: four inputs, and room for four outputs.
extern "C" __global__ void foreign(unsigned *words) {
    unsigned *mine = words + 8 * threadIdx.x;
    float state = __uint_as_float(mine[0]), x = __uint_as_float(mine[1]), y;
    unsigned count = mine[2], id = mine[3];
#pragma unroll
    for (int turn = 0; turn < 2; turn++) {
        asm volatile(
            "{\n\t"
            ".reg .f32 %%_x0, %%_x1, %%_x3;\n\t"
            ".reg .u32 %%_x2;\n\t"
            ".reg .b32 %%_x4;\n\t"
            "mov.f32 %%_x0, %0;\n\t"
            "mov.u32 %%_x2, %2;\n\t"
            "mov.f32 %%_x3, %3;\n\t"
            "mov.b32 %%_x4, %4;\n\t"
            "// PTX_INJECT_START step\n\t"
            "// _x0 m f32 F32 state\n\t"
            "// _x1 o f32 F32 y\n\t"
            "// _x2 m u32 U32 count\n\t"
            "// _x3 i f32 F32 x\n\t"
            "// _x4 i b32 U32 id\n\t"
            "// PTX_INJECT_END\n\t"
            "mov.f32 %0, %%_x0;\n\t"
            "mov.f32 %1, %%_x1;\n\t"
            "mov.u32 %2, %%_x2;\n\t"
            "}"
            : "+f"(state), "=f"(y), "+r"(count)
            : "f"(x), "r"(id));
        x = y;
    }
    int offset = id;
    asm volatile(
        "{\n\t"
        ".reg .s32 %%_x0;\n\t"
        "mov.s32 %%_x0, %0;\n\t"
        "// PTX_INJECT_START shift\n\t"
        "// _x0 m s32 S32 offset\n\t"
        "// PTX_INJECT_END\n\t"
        "mov.s32 %0, %%_x0;\n\t"
        "}"
        : "+r"(offset));
    mine[4] = __float_as_uint(state);
    mine[5] = __float_as_uint(y);
    mine[6] = count;
    mine[7] = offset;
}
