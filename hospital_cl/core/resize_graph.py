"""The one resize: an ONNX graph that ingest runs and that export puts in front of the network."""

import onnx
import onnx.parser

# The newest that the runtimes in older inference servers load.
OPSET, IR_VERSION = 18, 8
FEWEST_CELLS = 7  # In a period. A product with a smaller matrix is slower, not faster.


def _overlaps(name: str, axis: int) -> str:
    """Nodes for `weights` [cells, pixels]: how much of each pixel lies in each cell, along one axis.

    The pattern repeats (512 to 224 is 32 times 16 to 7), so one period is enough. On its line of pixels*cells units,
    pixel p covers [p*cells, (p+1)*cells) and cell c covers [c*pixels, (c+1)*pixels). So overlaps are whole numbers
    that add up to `pixels`. They are worked out in integers, as a runtime may lower the precision of floats.
    """
    return f"""
        @length = Shape<start={axis}, end={axis + 1}>(hu)
        @rests = Mod(@length, divisors)
        @fits = Equal(@rests, zero)
        @common = Where(@fits, divisors, one)
        @periods = ReduceMax<keepdims=0>(@common)
        @pixels = Div(@length, @periods)
        @cells = Div(size, @periods)
        @step = Squeeze(@pixels)
        @pixel_width = Squeeze(@cells)
        @units = Mul(@step, @pixel_width)
        @left = Range(zero, @units, @pixel_width)
        @right = Add(@left, @pixel_width)
        @starts = Range(zero, @units, @step)
        @start = Unsqueeze(@starts, axis_1)
        @end = Add(@start, @step)
        @from = Max(@left, @start)
        @to = Min(@right, @end)
        @signed = Sub(@to, @from)
        @overlaps = Max(@signed, zero)
        @weights = Cast<to=1>(@overlaps)
    """.replace("@", f"{name}_")


def resize_graph(size: int | None, input_type: str = "int16") -> onnx.ModelProto:
    """`hu` [batch, rows, columns] to `resized`, whole HU as float32 [batch, size, size], by area average.

    Without a size, the graph takes it as a second input.
    """
    element = {"int16": "int16", "float32": "float"}[input_type]
    as_input, as_constant = ("", f", int64 size = {{{size}}}") if size else (", int64 size", "")
    side = size or "side"
    return onnx.parser.parse_model(f"""
        <ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}]>
        resize ({element}[batch, rows, columns] hu{as_input}) => (float[batch, {side}, {side}] resized)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 down = {{-1}}, int64 fewest_cells = {{{FEWEST_CELLS}}},
         int64[1] axis_0 = {{0}}, int64[1] axis_1 = {{1}}, int64[1] rest = {{-1}}{as_constant}>
        {{
            most_periods = Div(size, fewest_cells)
            numbers = Range(most_periods, zero, down)
            rests = Mod(size, numbers)
            divides = Equal(rests, zero)
            divisors = Where(divides, numbers, one)
            {_overlaps("row", 1)}
            {_overlaps("column", 2)}
            values = Cast<to=1>(hu)
            band_shape = Concat<axis=0>(rest, row_pixels, column_length)
            bands = Reshape(values, band_shape)
            row_sums = MatMul(row_weights, bands)
            run_shape = Concat<axis=0>(rest, column_pixels)
            runs = Reshape(row_sums, run_shape)
            turned_weights = Transpose(column_weights)
            sums = MatMul(runs, turned_weights)
            whole_area = Mul(row_step, column_step)
            area = Cast<to=1>(whole_area)
            mean = Div(sums, area)
            rounded = Round(mean)
            sides = Unsqueeze(size, axis_0)
            square = Concat<axis=0>(rest, sides, sides)
            resized = Reshape(rounded, square)
        }}
    """)
