# Run through ./build, which sets OUT.
KERNELS := $(basename $(notdir $(wildcard ../kernels/*.cu)))
RUNTIME := $(basename $(wildcard *.cpp))
CXXFLAGS := -std=c++20 -O2 -fPIC -fvisibility=hidden -fno-strict-aliasing -fno-math-errno -ffp-contract=off \
	-fcf-protection=none -mavx2 -mfma -mf16c -Wall -Wno-sign-compare -MMD -MP -I. -I../kernels
# A misaligned vector access faults on a GPU, and a long shift gives another result there.
SANITIZE := -fsanitize=alignment,bounds,shift-exponent -fsanitize-undefined-trap-on-error

$(OUT)/libcuda.so: $(KERNELS:%=$(OUT)/%.cu.o) $(RUNTIME:%=$(OUT)/%.o)
	$(CXX) -shared -Wl,-z,nodelete,-soname,libcuda.so $^ -o $@.new
	mv $@.new $@

# Any of a module's PTX names its kernels.
.SECONDEXPANSION:
$(OUT)/%.cu.o: ../kernels/%.cu $$(firstword $$(wildcard ../ptx/$$*.*.ptx.gz)) Makefile
	{ echo '#include "$*.cu"'; gzip -dc $(filter %.gz,$^) | sed -n 's/.*\.entry \(\w*\)(.*/EXPORT_KERNEL(\1)/p'; } \
		| $(CXX) $(CXXFLAGS) $(SANITIZE) -x c++ -c - -o $@

$(OUT)/%.o: %.cpp Makefile
	$(CXX) $(CXXFLAGS) -O3 -c $< -o $@

-include $(wildcard $(OUT)/*.d)
