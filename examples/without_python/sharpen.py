"""A Generator for an unsharp mask on 8-bit grey pictures: `python sharpen.py -g sharpen -o FOLDER target=host`."""

import halidepy as hl

x, y, strip = hl.vars("x y strip")


@hl.generator("sharpen")
class Sharpen:
    picture = hl.InputBuffer(hl.UInt(8), 2)
    amount = hl.InputScalar(hl.Float(32))
    result = hl.OutputBuffer(hl.UInt(8), 2)

    def generate(self):
        edged, across = hl.BoundaryConditions.repeat_edge(self.picture), hl.Func("across")
        across[x, y] = hl.u16(edged[x - 1, y]) + 2 * hl.u16(edged[x, y]) + hl.u16(edged[x + 1, y])
        soft = hl.f32(across[x, y - 1] + 2 * across[x, y] + across[x, y + 1]) / 16
        self.result[x, y] = hl.u8_sat(edged[x, y] + self.amount * (edged[x, y] - soft))

        lanes = self.natural_vector_size(hl.UInt(16))
        self.result.split(y, strip, y, 32).parallel(strip).vectorize(x, lanes)
        across.store_at(self.result, strip).compute_at(self.result, y).vectorize(x, lanes)


if __name__ == "__main__":
    hl.main()
