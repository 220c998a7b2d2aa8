// Gathers one instruction set's kernels, each of which is defined by the kernels.cpp of its own folder.
#include "cpu/runtime/instruction_set.hpp"

namespace softly::cpu::SOFTLY_ISA {

void run(const SoftmaxJob& job);
void sample(const SampleJob& job);
void run_loss(const LossJob& job);
void run_segments(const SegmentJob& job);

const InstructionSet kInstructionSet{SOFTLY_ISA_NAME, SOFTLY_VECTOR_BYTES, run, sample,
                                     run_loss,        run_segments};

}  // namespace softly::cpu::SOFTLY_ISA
