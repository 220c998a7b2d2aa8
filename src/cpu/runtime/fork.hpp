// Tells whether OpenMP is safe to use in this process, which may be a forked child.
#pragma once

namespace softly::cpu {

/// A forked child inherits OpenMP's pool without its threads, and a parallel region would wait for them for
/// ever. The pool may be any library's doing, and OpenMP cannot be asked for it, so this is true wherever
/// OpenMP may have been loaded before a fork.
bool pool_may_lack_threads();

}  // namespace softly::cpu
