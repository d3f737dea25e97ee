; The float16 conversions that LLVM calls where the processor lacks them, and that no system library is sure to have.

declare double @llvm.fabs.f64(double)

define float @__extendhfsf2(half %value) {
  %bits16 = bitcast half %value to i16
  %bits = zext i16 %bits16 to i32
  %magnitude = and i32 %bits, 32767
  ; In a float's place, the exponent is 112 too low. Multiplying mends that, for subnormals too.
  %moved = shl i32 %magnitude, 13
  %small = bitcast i32 %moved to float
  %finite = fmul float %small, 0x46F0000000000000
  %finite.bits = bitcast float %finite to i32
  %special.bits = or i32 %moved, 2139095040
  %is_special = icmp uge i32 %magnitude, 31744
  %unsigned = select i1 %is_special, i32 %special.bits, i32 %finite.bits
  %sign16 = and i32 %bits, 32768
  %sign = shl i32 %sign16, 16
  %result.bits = or i32 %unsigned, %sign
  %result = bitcast i32 %result.bits to float
  ret float %result
}

define half @__truncsfhf2(float %value) {
  %wide = fpext float %value to double
  %result = call half @__truncdfhf2(double %wide)
  ret half %result
}

define half @__truncdfhf2(double %value) noinline {
  %bits = bitcast double %value to i64
  %magnitude = call double @llvm.fabs.f64(double %value)
  %magnitude.bits = bitcast double %magnitude to i64
  ; Adding 2^42 times the value's own power of two makes the processor round it to float16's last place, and leaves
  ; the significand in the low bits. Subnormals all have the last place of exponent -14.
  %own_exponent = lshr i64 %magnitude.bits, 52
  %is_subnormal = icmp ult i64 %own_exponent, 1009
  %exponent = select i1 %is_subnormal, i64 1009, i64 %own_exponent
  %big.exponent = add i64 %exponent, 42
  %big.bits = shl i64 %big.exponent, 52
  %big = bitcast i64 %big.bits to double
  %sum = fadd double %big, %magnitude
  %sum.bits = bitcast double %sum to i64
  %significand = and i64 %sum.bits, 4095
  %rebiased = sub i64 %exponent, 1009
  %placed = shl i64 %rebiased, 10
  %finite = add i64 %placed, %significand
  %is_huge = fcmp oge double %magnitude, 65520.0
  %number = select i1 %is_huge, i64 31744, i64 %finite
  %is_nan = fcmp uno double %value, 0.0
  %unsigned = select i1 %is_nan, i64 32256, i64 %number
  %top = lshr i64 %bits, 48
  %sign = and i64 %top, 32768
  %result.wide = or i64 %unsigned, %sign
  %result.bits = trunc i64 %result.wide to i16
  %result = bitcast i16 %result.bits to half
  ret half %result
}
