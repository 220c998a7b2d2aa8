//! `zig build run` builds the example against an installed softly, which pkg-config finds, and runs it.
const std = @import("std");

pub fn build(b: *std.Build) void {
    const module = b.createModule(.{
        .root_source_file = b.path("float_rows.zig"),
        .target = b.standardTargetOptions(.{}),
        .optimize = b.standardOptimizeOption(.{}),
        .link_libc = true,
    });
    module.linkSystemLibrary("softly", .{ .use_pkg_config = .force });

    const program = b.addExecutable(.{ .name = "float_rows", .root_module = module });
    b.installArtifact(program);
    b.step("run", "Run the example").dependOn(&b.addRunArtifact(program).step);
}
