# `make` builds main.c against static libraries and runs it. `make shared` and `make sources` use the other two forms.
ANYSHAPE ?= anyshape
BUILD ?= build
CFLAGS ?= -O2 -Wall -Wextra -Werror

.PHONY: static shared sources clean

static: $(BUILD)/library/history.h
	$(CC) $(CFLAGS) -I$(<D) main.c $(<D)/libdemo.a $(<D)/libhistory.a -lm -pthread -o $(BUILD)/$@
	$(BUILD)/$@ $(<D)/demo.weights $(<D)/history.weights

shared: $(BUILD)/library/history.h
	$(CC) $(CFLAGS) -I$(<D) main.c -L$(<D) -ldemo -lhistory -Wl,-rpath,$(abspath $(<D)) -o $(BUILD)/$@
	$(BUILD)/$@ $(<D)/demo.weights $(<D)/history.weights

sources: $(BUILD)/c/history.h
	$(CC) $(CFLAGS) @$(<D)/demo.flags -I$(<D) main.c $(<D)/*.c -lm -pthread -o $(BUILD)/$@
	$(BUILD)/$@ $(<D)/demo.weights $(<D)/history.weights

$(BUILD)/%/history.h: ../demo.onnxtxt history.onnxtxt
	$(ANYSHAPE) compile ../demo.onnxtxt --emit $* -o $(@D)
	$(ANYSHAPE) compile history.onnxtxt --emit $* -o $(@D) --state past=present

clean:
	rm -rf $(BUILD)
