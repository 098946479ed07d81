# Run after a link: removes PLUGIN, and fails, unless its code holds one of INSTRUCTIONS. Flags
# alone prove nothing, for a wrong #if can leave every fast kernel out.
execute_process(COMMAND "${OBJDUMP}" -d --no-show-raw-insn "${PLUGIN}"
                COMMAND grep -cE "[[:space:]](${INSTRUCTIONS})"
                OUTPUT_VARIABLE count RESULTS_VARIABLE results)
list(GET results 0 result)
if(NOT result EQUAL 0)
  file(REMOVE "${PLUGIN}")
  message(FATAL_ERROR "${OBJDUMP} cannot disassemble ${PLUGIN}. Install the target's binutils.")
elseif(count EQUAL 0)
  file(REMOVE "${PLUGIN}")
  string(REPLACE "|" " or " wanted "${INSTRUCTIONS}")
  message(FATAL_ERROR "${PLUGIN} names the profile ${PROFILE}, but its code has no ${wanted} "
                      "instruction. Check its CPU_FLAGS and the #if lines around its kernels.")
endif()
