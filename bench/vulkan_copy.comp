// The copy that the Vulkan back end is measured against: 16 bytes a load, four loads a thread.
#version 450

layout(local_size_x = 256) in;
layout(binding = 1) readonly buffer From { uvec4 from[]; };
layout(binding = 2) writeonly buffer To { uvec4 to[]; };

void main() {
  const uint first = gl_WorkGroupID.x * 1024 + gl_LocalInvocationID.x;
  const uint count = from.length();
  uvec4 held[4];
  for (uint i = 0; i < 4; ++i) held[i] = from[min(first + i * 256, count - 1)];
  for (uint i = 0; i < 4; ++i) {
    if (first + i * 256 < count) to[first + i * 256] = held[i];
  }
}
