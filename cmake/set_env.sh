# Source this file from bash or zsh, to build and run CANN programs against qfuse.
ASCEND_HOME_PATH=$(CDPATH='' cd -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE:-$0}")")" >/dev/null && pwd)
if [ -f "$ASCEND_HOME_PATH/include/acl/acl.h" ]; then
  export ASCEND_HOME_PATH
  export ASCEND_CUSTOM_PATH="$ASCEND_HOME_PATH"
  export ASCEND_OPP_PATH="$ASCEND_HOME_PATH"
  export LD_LIBRARY_PATH="$ASCEND_HOME_PATH/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
else
  unset ASCEND_HOME_PATH
  echo "set_env.sh: this shell does not say where a sourced file lies; use bash or zsh" >&2
  return 1
fi
