//! The softmax of each row of an f32 matrix, in host memory and then in a GPU's, checked against f64.
const std = @import("std");
const c = @cImport(@cInclude("softly/softly.h"));

const rows = 512;
const columns = 1000;
const Matrix = [rows][columns]f32;

var logits: Matrix = undefined;
var probabilities: Matrix = undefined;

fn softmax(x: *anyopaque, out: *anyopaque, backend: i32) !void {
    const shape = [_]i64{ rows, columns };
    const input = c.softly_array{ .data = x, .dtype = c.SOFTLY_F32, .rank = shape.len, .shape = &shape };
    var output = input;
    output.data = out;

    var target: c.softly_target = undefined;
    _ = c.softly_default_target(&target, @sizeOf(c.softly_target));
    target.backend = backend;
    if (c.softly_softmax(&input, &output, null, &target) != c.SOFTLY_OK) {
        std.debug.print("{s}\n", .{c.softly_last_error()});
        return error.SoftlyFailed;
    }
}

fn check(place: []const u8) !void {
    for (&logits, &probabilities) |*x, *y| {
        var sum: f64 = 0;
        for (x) |logit| sum += @exp(@as(f64, logit));
        for (x, y) |logit, probability| {
            if (!std.math.approxEqRel(f64, probability, @exp(@as(f64, logit)) / sum, 1e-5)) return error.WrongResult;
        }
    }
    std.debug.print("{s}: right\n", .{place});
}

/// CUDA's driver, opened at run time so that the example builds without the toolkit.
const Driver = struct {
    library: std.DynLib,

    fn call(driver: *Driver, name: [:0]const u8, comptime Function: type, arguments: anytype) !void {
        const function = driver.library.lookup(*const Function, name) orelse return error.OldDriver;
        if (@call(.auto, function, arguments) != 0) return error.DriverFailed;
    }

    fn copy(driver: *Driver, to: *anyopaque, from: *anyopaque) !void {
        try driver.call("cuMemcpy", fn (*anyopaque, *anyopaque, usize) callconv(.c) c_int, .{ to, from, @sizeOf(Matrix) });
    }
};

fn softmaxOnDevice() !void {
    var driver = Driver{ .library = try std.DynLib.open("libcuda.so.1") };
    var context: *anyopaque = undefined;
    var matrix: *anyopaque = undefined;
    try driver.call("cuDevicePrimaryCtxRetain", fn (**anyopaque, c_int) callconv(.c) c_int, .{ &context, 0 });
    try driver.call("cuCtxSetCurrent", fn (*anyopaque) callconv(.c) c_int, .{context});
    try driver.call("cuMemAlloc_v2", fn (**anyopaque, usize) callconv(.c) c_int, .{ &matrix, @sizeOf(Matrix) });

    try driver.copy(matrix, &logits);
    try softmax(matrix, matrix, c.SOFTLY_CUDA); // on the default stream, as the copies are
    try driver.copy(&probabilities, matrix);
    try driver.call("cuMemFree_v2", fn (*anyopaque) callconv(.c) c_int, .{matrix});
}

pub fn main() !void {
    var generator = std.Random.DefaultPrng.init(0);
    for (&logits) |*row| {
        for (row) |*logit| logit.* = 3 * generator.random().floatNorm(f32);
    }
    try softmax(&logits, &probabilities, c.SOFTLY_CPU);
    try check("host memory");

    var devices: [*c]const u8 = undefined;
    if (c.softly_backend_info(c.SOFTLY_CUDA, &devices) != c.SOFTLY_OK) {
        return std.debug.print("device memory: skipped, since {s}\n", .{c.softly_last_error()});
    }
    @memset(std.mem.asBytes(&probabilities), 0);
    try softmaxOnDevice();
    try check("device memory");
}
