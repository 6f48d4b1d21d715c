// Handlers may throw, since XLA catches their exceptions. Rust cannot do that, and would abort.

#include <exception>

extern "C" void tracelo_catch(void (*run)(void*), void (*report)(void*, const char*), void* data) {
  try {
    run(data);
  } catch (const std::exception& exception) {
    report(data, exception.what());
  }
}
