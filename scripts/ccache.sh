#!/bin/sh
# Runs a compiler through ccache from a folder in build/. Paths are made relative to the checkout, so that another
# build with the same flags, such as pip's of a copy, compiles nothing again.
CCACHE_BASEDIR="${PWD%/build/*}" CCACHE_NOHASHDIR=1 exec ccache "$@"
