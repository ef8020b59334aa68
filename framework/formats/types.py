"""ggml's tensor types, known without loading ggml."""

import enum

from framework.errors import UnsupportedError


class TensorType(enum.Enum):
    # ggml's id, values in a block, bytes in a block
    F32 = 0, 1, 4
    F16 = 1, 1, 2
    Q4_0 = 2, 32, 18
    Q4_1 = 3, 32, 20
    Q5_0 = 6, 32, 22
    Q5_1 = 7, 32, 24
    Q8_0 = 8, 32, 34
    Q8_1 = 9, 32, 36
    Q2_K = 10, 256, 84
    Q3_K = 11, 256, 110
    Q4_K = 12, 256, 144
    Q5_K = 13, 256, 176
    Q6_K = 14, 256, 210
    Q8_K = 15, 256, 292
    IQ2_XXS = 16, 256, 66
    IQ2_XS = 17, 256, 74
    IQ3_XXS = 18, 256, 98
    IQ1_S = 19, 256, 50
    IQ4_NL = 20, 32, 18
    IQ3_S = 21, 256, 110
    IQ2_S = 22, 256, 82
    IQ4_XS = 23, 256, 136
    I8 = 24, 1, 1
    I16 = 25, 1, 2
    I32 = 26, 1, 4
    I64 = 27, 1, 8
    F64 = 28, 1, 8
    IQ1_M = 29, 256, 56
    BF16 = 30, 1, 2
    TQ1_0 = 34, 256, 54
    TQ2_0 = 35, 256, 66
    MXFP4 = 39, 32, 17
    NVFP4 = 40, 64, 36
    Q1_0 = 41, 128, 18
    Q2_0 = 42, 64, 18

    def __init__(self, ggml_id: int, block_values: int, block_bytes: int) -> None:
        self.id = ggml_id
        self.block_values = block_values
        self.block_bytes = block_bytes

    def __str__(self) -> str:
        return self.name.lower()

    def row_bytes(self, width: int) -> int:
        return width // self.block_values * self.block_bytes

    @staticmethod
    def from_id(ggml_id: int) -> "TensorType":
        if ggml_id in _BY_ID:
            return _BY_ID[ggml_id]
        if ggml_id in _WITHDRAWN:
            raise UnsupportedError(
                f"the tensor type {_WITHDRAWN[ggml_id]} was withdrawn from ggml; use a plain Q4_0 file"
            )
        raise UnsupportedError(
            f"tensor type {ggml_id} is not one of ggml's; the file is damaged, or is a fork's"
        )


_BY_ID = {kind.id: kind for kind in TensorType}
_WITHDRAWN = {
    31: "Q4_0_4_4",
    32: "Q4_0_4_8",
    33: "Q4_0_8_8",
    36: "IQ4_NL_4_4",
    37: "IQ4_NL_4_8",
    38: "IQ4_NL_8_8",
}
