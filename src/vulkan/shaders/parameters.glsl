// What the host tells a pipeline and a dispatch. It mirrors parameters.hpp, which describes each field.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint kInputType = 3;
layout(constant_id = 2) const uint kOutputType = 3;
layout(constant_id = 3) const uint kPacks = 4;
layout(constant_id = 4) const uint kForm = 0;
layout(constant_id = 5) const uint kAccess = 0;
layout(constant_id = 6) const uint kFill = 0;
layout(constant_id = 7) const uint kOnCpu = 0;

const bool kWeighsTwice = kForm == 1, kMasked = kForm == 4, kPlainSoftmax = kForm <= 1 || kMasked;
const bool kHasOptions = kForm >= 4, kGeneral = kForm >= 5;
const bool kFromResult = kForm == 3 || kForm == 6, kFromLogits = kForm == 7;
const uint kWide = 0, kStrided = 1, kScattered = 2, kShifted = 3, kPaired = 4;
const bool kMovesPacks = kAccess == kWide || kAccess == kShifted;
const bool kFits = kFill == 1, kOneTeam = kFill == 2;

const uint kAbsent = 0, kF16 = 1, kBf16 = 2, kF32 = 3, kF64 = 4, kI64 = 7;
const uint kSoftmax = 0, kLogSoftmax = 1, kLogsumexp = 2;
const uint kX = 0, kOut = 1, kBias = 2, kWhere = 3, kScale = 4, kBiasScale = 5, kLengths = 6, kQueryStart = 7,
           kSink = 8, kSource = 9, kQuery = 10;
const uint kNowhere = ~0u;

// A number for each of the slots above. The first four, which have an element for each of x's, share a vector.
struct PerSlot {
  uvec4 streams;
  uvec4 rows[2];
};

uint at(PerSlot numbers, uint slot) {
  return slot < 4 ? numbers.streams[slot % 4] : slot < 8 ? numbers.rows[0][slot % 4] : numbers.rows[1][slot % 4];
}

struct Dim {
  PerSlot stride;
  uint extent;
};

struct Parameters {
  PerSlot origin;
  PerSlot type;
  uvec4 in_packs;
  uvec4 lengths_shift;
  uvec4 diagonal_shift;
  uvec4 window_shift;

  uint rows;
  uint row_length;
  uint axis_rank;
  uint rank;

  uint row_groups;
  uint pieces;
  uint lane_bits;
  uint lane_shift;
  bool interleaved;
  uint piece_length;
  bool sums_exactly;

  uint first_state;
  uint states_per_row;
  uint merged_states;
  uint whole_at;
  uint saves_at;
  bool takes_sink;

  uint operation;
  bool empty_is_zero;
  bool rounds;
  bool caps;
  float scale_fraction;
  int scale_exponent;
  float bias_scale_fraction;
  int bias_scale_exponent;
  float inverse_cap_fraction;
  int inverse_cap_exponent;
  float cap;
  uint sink;
  float rate;
  float widest_half_gap;

  Dim dims[18];
};

layout(binding = 0, std140) uniform ParameterBlock { Parameters parameters[1]; };

// lavapipe 22 folds uniforms at known offsets into a new copy of the shader at every dispatch, and frees no copy.
// So on a CPU the index is a 0 that it cannot know.
#define p parameters[kOnCpu * gl_WorkGroupID.z]
