// Keeps daemon threads out of the binding while Python exits. From then on, Python ends any such thread that
// wants the GIL by unwinding its stack, which would release objects without the GIL and abort the process.
#pragma once

namespace softly::python {

/// Lives for the whole of each call. Once the exit has begun, another thread's new call never returns.
class InsideCall {
 public:
  InsideCall();
  ~InsideCall();
  InsideCall(const InsideCall&) = delete;
  InsideCall& operator=(const InsideCall&) = delete;
};

/// Makes the exit wait for the calls that have begun.
void await_calls_at_exit();

}  // namespace softly::python
