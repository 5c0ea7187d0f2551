/* Stands in for the driver library. cuda-bindings finds every function through this one, which asks mock_cuda.py. */
void *(*resolve)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, void *status) {
  *function = resolve(name);
  return 0;
}
