cmake_minimum_required(VERSION 3.16)
project(detect C)

find_package(gdfc 0.1 REQUIRED)

add_executable(detect detect.c)
target_link_libraries(detect gdfc::shared)

add_executable(detect_static detect.c)
target_link_libraries(detect_static gdfc::static)
