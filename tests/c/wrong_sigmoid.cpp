// Preloaded, this makes libtorch's sigmoid a tanh, as a faulty device or library might.
#include <dlfcn.h>

// Like at::Tensor, a pointer with a destructor, so that it is returned in the same way.
struct Tensor {
    void *contents;
    ~Tensor() {}
};

Tensor sigmoid(const Tensor &input) __asm__("_ZN2at4_ops7sigmoid4callERKNS_6TensorE");
Tensor sigmoid(const Tensor &input) {
    void *tanh = dlsym(RTLD_DEFAULT, "_ZN2at4_ops4tanh4callERKNS_6TensorE");
    return reinterpret_cast<Tensor (*)(const Tensor &)>(tanh)(input);
}
