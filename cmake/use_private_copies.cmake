# Points LIBRARY, which has just been linked, at private copies of the shared libraries that it loads.
#
# The loader takes the first library of each name and the first definition of each symbol in the whole process. So the
# copies in FOLDER have other names for both: libz.so.1 becomes libplait-z.so.1, and its inflate becomes inflate.plait.
# Each then has its own global state too, such as protobuf's pool of descriptors. RECORDS notes what each was made from.

cmake_minimum_required(VERSION 3.25)

# The runtimes of C, C++ and the sanitizers, of which a process has one each.
set(runtimes "^lib(c|m|dl|rt|pthread|util|resolv|stdc\\+\\+|gcc_s|gomp|atomic|[a-z]+san)\\.so")

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  return(PROPAGATE output)
endfunction()

# Sets `result` to the symbols that the libraries after it define, without their versions.
function(symbols_of result)
  run(${NM} --dynamic --defined-only --format=posix ${ARGN})
  string(REGEX REPLACE "[^\n]*(:| A [^\n]*)\n" "" output "${output}")  # The names of files and of versions.
  string(REGEX REPLACE "[@ ][^\n]*" "" output "${output}")
  string(REGEX MATCHALL "[^\n]+" ${result} "${output}")
  return(PROPAGATE ${result})
endfunction()

function(private_name name result)
  string(REGEX REPLACE "^lib(.*)" "libplait-\\1" ${result} ${name})
  return(PROPAGATE ${result})
endfunction()

run(ldd ${LIBRARY})
string(REGEX MATCHALL "lib[^ \t\n]+ => /[^\n]+ \\(" loaded "${output}")
foreach(line IN LISTS loaded)
  string(REGEX MATCH "^([^ ]+) => (.*) \\($" line ${line})
  set(name ${CMAKE_MATCH_1})
  set(path_of_${name} ${CMAKE_MATCH_2})
  if(name MATCHES ${runtimes})
    list(APPEND runtime_paths ${path_of_${name}})
  elseif(NOT name MATCHES ^libplait)
    list(APPEND names ${name})
    list(APPEND paths ${path_of_${name}})
    private_name(${name} copy)
    list(APPEND replacements --replace-needed ${name} ${copy})
  endif()
endforeach()
if(NOT names)
  return()
endif()

symbols_of(symbols ${paths})
symbols_of(runtime_symbols ${runtime_paths})
list(REMOVE_ITEM symbols ${runtime_symbols})
list(REMOVE_DUPLICATES symbols)
list(TRANSFORM symbols REPLACE "^(.+)$" "\\1 \\1.plait\n")
cmake_path(GET LIBRARY FILENAME renamings)
set(renamings ${RECORDS}/${renamings}.symbols)
file(WRITE ${renamings} ${symbols})

function(redirect file)
  run(${PATCHELF} --rename-dynamic-symbols ${renamings} ${file})
  run(${PATCHELF} ${replacements} --force-rpath ${ARGN} ${file})
endfunction()

file(MAKE_DIRECTORY ${FOLDER})
file(LOCK ${RECORDS} DIRECTORY)  # Plait's libraries share some copies, and are linked side by side.
file(SHA1 ${CMAKE_CURRENT_LIST_FILE} recipe)
foreach(name IN LISTS names)
  private_name(${name} copy)
  file(REAL_PATH ${path_of_${name}} original)
  file(TIMESTAMP ${original} time UTC)
  string(SHA1 source "${original} ${time} ${recipe}")
  if(EXISTS ${FOLDER}/${copy} AND EXISTS ${RECORDS}/${copy}.${source})
    continue()
  endif()
  file(GLOB outdated ${RECORDS}/${copy}.*)
  file(REMOVE ${FOLDER}/${copy} ${outdated})
  file(COPY_FILE ${original} ${FOLDER}/${copy})
  redirect(${FOLDER}/${copy} --set-soname ${copy} --set-rpath $ORIGIN)
  file(TOUCH ${RECORDS}/${copy}.${source})
endforeach()
redirect(${LIBRARY} --set-rpath $ORIGIN:$ORIGIN/plait)
