// XLA's CPU plugin, but for the releases that it announces and for compiling. The test defines XLA, OLDEST and NEWEST.

#include <dlfcn.h>

#include <cstring>
#include <fstream>
#include <string>

static const int64_t versions[2][3] = {{OLDEST}, {NEWEST}};
static std::string producer;

static PJRT_Error* announce(PJRT_Plugin_Attributes_Args* args) {
  static PJRT_NamedValue values[2];
  const char* names[2] = {"stablehlo_minimum_version", "stablehlo_current_version"};
  for (int i = 0; i < 2; i++) {
    values[i].struct_size = sizeof(PJRT_NamedValue);
    values[i].name = names[i];
    values[i].name_size = strlen(names[i]);
    values[i].type = PJRT_NamedValue_kInt64List;
    values[i].int64_array_value = versions[i];
    values[i].value_size = 3;
  }
  args->attributes = values;
  args->num_attributes = 2;
  return nullptr;
}

static PJRT_Error* refuse(PJRT_Client_Compile_Args* args) {
  Dl_info own;
  dladdr((void*)refuse, &own);
  std::ofstream(std::string(own.dli_fname) + ".given").write(args->program->code, args->program->code_size);
  // The name follows four magic bytes and the version of the bytecode.
  producer = args->program->code + 5;
  return (PJRT_Error*)&producer;
}

extern "C" const PJRT_Api* GetPjrtApi() {
  static PJRT_Api api = *((const PJRT_Api* (*)())dlsym(dlopen(XLA, RTLD_NOW), "GetPjrtApi"))();
  api.PJRT_Plugin_Attributes = announce;
  api.PJRT_Client_Compile = refuse;
  api.PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args*) {};
  api.PJRT_Error_GetCode = [](PJRT_Error_GetCode_Args*) -> PJRT_Error* { return nullptr; };
  api.PJRT_Error_Message = [](PJRT_Error_Message_Args* args) {
    args->message = producer.data();
    args->message_size = producer.size();
  };
  return &api;
}
