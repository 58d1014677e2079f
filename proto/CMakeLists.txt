set(generated)
foreach(name bundle model plugin records wire)
  set(outputs ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.h)
  add_custom_command(OUTPUT ${outputs}
    COMMAND protobuf::protoc --proto_path ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS ${name}.proto model.proto records.proto)
  list(APPEND generated ${outputs})
endforeach()

add_library(berth_proto STATIC ${generated})
target_include_directories(berth_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(berth_proto PUBLIC protobuf::libprotobuf)
